#pragma once

#include <functional>
#include <string_view>

#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// Visits the blocked steps at and below `path`, in slices. `visit` may change or erase any step.
Result<> each_blocked_step(Ledger& ledger, std::string_view path,
                           const std::function<void(Transaction&, const Step&)>& visit) EXCLUDES(spool_lock);

}  // namespace penstock::spool
