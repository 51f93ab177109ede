#pragma once

#include <unistd.h>

#include "spool/api/admin.h"
#include "spool/core.h"

namespace penstock::spool {

/// Reports list at most this many files of a kind, and count the rest.
constexpr size_t kMostReported = 100;

/// The spool as one caller may see it. Use it in a transaction.
class Reporter {
 public:
  Reporter(Core& core, Caller caller);

  const Caller& caller() const { return caller_; }
  bool is_privileged() const { return privileged_; }
  /// The caller's uid, unless the caller may see everything.
  std::optional<uint32_t> only_uid() const;
  bool owns(const Attributes& attributes) const { return privileged_ || attributes.uid == caller_.user.uid; }
  bool owns(const Step& step) const { return owns(step.attributes) || step.user.uid == caller_.user.uid; }
  /// Another user's file counts too if its mode lets the caller write to it.
  bool may_have_written(const Attributes& attributes) const {
    return owns(attributes) || (S_ISREG(attributes.mode) && may(attributes, W_OK));
  }
  /// `access` is made of R_OK, W_OK and X_OK.
  bool may(const Attributes& attributes, uint32_t access) const;

  /// The name at `path`, reached through directories that the caller may search; for the root, a name with
  /// only its node set. Another user's file is ENOENT like a missing one, unless `if_writable` and the caller
  /// may write to it.
  Result<Name> resolve(const std::string& path, bool if_writable = false);

  /// None for a directory that is not in trouble. A file that waits behind a blocked step is blocked too.
  std::optional<FileReport> report(const Name& name, std::string path);
  FileReport report(const Step& step, const Step& blocker);

  /// The blocked step that holds the node up.
  std::optional<Step> blocker_of(Id node);

  /// A rough count of what is not delivered in the whole spool.
  FileCount undelivered();

 private:
  void explain(FileReport& report, const Node& node, const std::optional<Version>& shown);
  std::string blocked_cause(const Step& blocker, bool own_step) const;

  Core& core_;
  const Caller caller_;
  const bool privileged_;
};

}  // namespace penstock::spool
