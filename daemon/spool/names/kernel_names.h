#pragma once

#include <optional>
#include <set>
#include <string>

#include "spool/core.h"

namespace penstock::spool {

/// In a transaction: whether a program may be working in a directory, which must then stay in the listing.
/// That is so while the kernel knows the directory; DirectoryCheck makes it forget one that nobody uses.
bool may_be_in_use(const Core& core, Id directory);

/// Without the lock: has the kernel drop Core::stale_names. Otherwise, for as long as it remembers `g`,
/// `ln f g; penstock forget g; echo x > g` would write to `f`.
void drop_stale_names(Core& core);

/// Serves one command that takes directories off the listing. Use it without the spool's lock.
class DirectoryCheck {
 public:
  explicit DirectoryCheck(Core& core) : core_(core) {}

  /// If `listed` is an empty directory that the command could take and that nobody uses, these make
  /// may_be_in_use() false for it.
  Result<> before_forget(const Name& listed) { return check(listed, false); }
  Result<> before_discard(const Name& listed) { return check(listed, true); }

 private:
  Result<> check(const Name& listed, bool with_steps);

  Core& core_;
  std::optional<std::set<std::string>> seen_in_use_;
};

}  // namespace penstock::spool
