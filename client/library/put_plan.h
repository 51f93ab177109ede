#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "library/call.h"
#include "library/copy_plan.h"

namespace penstock::client {

/// Fails if the mount would take `target` but never publish it.
Result<> check_not_withheld(const std::string& target, const std::vector<Mount>& mounts);

/// Names the target of each source as `cp` would, and makes the missing parents if that is asked for. Fails,
/// before anything is sent, if the destination is unusable or two sources would get the same name.
Result<std::vector<CopyItem>> plan_put(const std::vector<std::string>& sources,
                                       const std::string& destination, bool make_parents,
                                       const std::vector<Mount>& mounts);

}  // namespace penstock::client
