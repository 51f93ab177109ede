#pragma once

#include <string_view>

#include "spool/names/kernel_view.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// Gives up versions and names other than through the mount. Nothing is removed at the destination.
class Disposal {
 public:
  Disposal(Tree& tree, KernelView& kernel, Planner& planner, Withdrawal& withdrawal)
      : tree_(tree), kernel_(kernel), planner_(planner), withdrawal_(withdrawal) {}

  /// Records that the data of a version is damaged, and takes back the steps that would publish it.
  void declare_lost(Transaction& tx, Id version_id, const Error& cause);
  /// Takes a name off the listing.
  void unlist(Transaction& tx, const Name& name);
  /// Makes a node show its sealed version again, or takes it off the listing if it has none.
  void drop_draft(Transaction& tx, Id node_id);

 private:
  Tree& tree_;
  KernelView& kernel_;
  Planner& planner_;
  Withdrawal& withdrawal_;
};

}  // namespace penstock::spool
