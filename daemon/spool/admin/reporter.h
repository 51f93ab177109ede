#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "spool/admin/rights.h"
#include "spool/api/admin.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/sender_state.h"
#include "spool/names/tree.h"
#include "spool/order/barriers.h"
#include "spool/order/removal_order.h"

namespace penstock::spool {

/// Reports list at most this many files of a kind, and count the rest.
constexpr size_t kMostReported = 100;

/// Describes files to people.
class Reporter {
 public:
  struct Parts {
    Tree& tree;
    const Barriers& barriers;
    const RemovalOrder& removals;
    const OpenFiles& open_files;
    const SenderState& sender;
    const InFlight& in_flight;
  };

  explicit Reporter(const Parts& parts) : parts_(parts) {}

  /// None for a directory that is not in trouble and no barrier. A file that waits behind a blocked step is
  /// blocked too.
  std::optional<FileReport> report(Transaction& tx, const Rights& rights, const Name& name) const
      REQUIRES(spool_lock);
  /// A step that is blocked with `cause`.
  FileReport report(Transaction& tx, const Step& step, std::string cause) const;

  /// Adds the first few barriers in a range that wait for changes on their way, and for which `counts` holds.
  void add_waiting(Transaction& tx, const Rights& rights, const PathRange& range,
                   std::vector<FileReport>& reports,
                   const std::function<bool(const Step&)>& counts = {}) const;

  /// Why a step is blocked that is `blocker`, or waits for it.
  static std::string blocked_cause(Transaction& tx, const Rights& rights, const Step& blocker,
                                   bool is_own_step);

 private:
  std::string waiting_cause(Transaction& tx, const Rights& rights, const Step& barrier) const;
  void explain_barriers(Transaction& tx, const Rights& rights, FileReport& report, const Name& name) const
      REQUIRES(spool_lock);
  void explain(Transaction& tx, const Rights& rights, FileReport& report, const Node& node,
               const std::optional<Version>& shown) const REQUIRES(spool_lock);

  const Parts parts_;
};

}  // namespace penstock::spool
