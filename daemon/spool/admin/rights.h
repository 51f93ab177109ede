#pragma once

#include <optional>
#include <string>

#include "spool/api/admin.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// What one caller may see and control.
class Rights {
 public:
  explicit Rights(Caller caller)
      : caller_(std::move(caller)), is_privileged_(is_administrator(caller_.user.uid)) {}

  User user() const { return caller_.user; }
  bool is_privileged() const { return is_privileged_; }
  /// The caller's uid, unless the caller may see everything.
  std::optional<uint32_t> only_uid() const;

  bool owns(const Attributes& attributes) const {
    return is_privileged_ || attributes.uid == caller_.user.uid;
  }
  bool owns(const Step& step) const { return owns(step.attributes) || step.user.uid == caller_.user.uid; }
  /// Another user's file counts too if its mode lets the caller write to it.
  bool may_have_written(const Attributes& attributes) const;
  /// `access` is made of R_OK, W_OK and X_OK.
  bool may(const Attributes& attributes, uint32_t access) const;

  /// The name at `path`, reached through directories that the caller may search; for the root, a name with
  /// only its node set. Another user's file is ENOENT like a missing one, unless `if_writable` and the caller
  /// may write to it.
  Result<Name> resolve(Transaction& tx, std::string_view path, bool if_writable = false) const;

 private:
  const Caller caller_;
  const bool is_privileged_;
};

}  // namespace penstock::spool
