#pragma once

#include <optional>
#include <set>
#include <string>

#include "spool/ledger/ledger.h"
#include "spool/names/kernel_view.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Serves one command that takes directories off the listing.
class DirectoryCheck {
 public:
  DirectoryCheck(Ledger& ledger, Tree& tree, KernelView& kernel)
      : ledger_(ledger), tree_(tree), kernel_(kernel) {}

  /// If `listed` is an empty directory that the command could take and that nobody uses, these make
  /// KernelView::may_be_in_use() false for it.
  Result<> before_forget(const Name& listed) { return check(listed, false); }
  Result<> before_discard(const Name& listed) { return check(listed, true); }

 private:
  Result<> check(const Name& listed, bool with_steps) EXCLUDES(spool_lock);

  Ledger& ledger_;
  Tree& tree_;
  KernelView& kernel_;
  std::optional<std::set<std::string>> seen_in_use_;
};

}  // namespace penstock::spool
