#pragma once

#include <optional>
#include <string>

#include "spool/admin/rights.h"
#include "spool/api/admin.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/sender_state.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Reports list at most this many files of a kind, and count the rest.
constexpr size_t kMostReported = 100;

/// Describes files to people.
class Reporter {
 public:
  Reporter(Tree& tree, const OpenFiles& open_files, const SenderState& sender, const InFlight& in_flight)
      : tree_(tree), open_files_(open_files), sender_(sender), in_flight_(in_flight) {}

  /// None for a directory that is not in trouble. A file that waits behind a blocked step is blocked too.
  std::optional<FileReport> report(Transaction& tx, const Rights& rights, const Name& name) const
      REQUIRES(spool_lock);
  /// A step that is blocked with `cause`.
  FileReport report(Transaction& tx, const Step& step, std::string cause) const;

  /// Why a step is blocked that is `blocker`, or waits for it.
  static std::string blocked_cause(const Rights& rights, const Step& blocker, bool is_own_step);

 private:
  void explain(Transaction& tx, const Rights& rights, FileReport& report, const Node& node,
               const std::optional<Version>& shown) const REQUIRES(spool_lock);

  Tree& tree_;
  const OpenFiles& open_files_;
  const SenderState& sender_;
  const InFlight& in_flight_;
};

}  // namespace penstock::spool
