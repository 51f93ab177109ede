#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "library/call.h"
#include "library/copy_plan.h"
#include "library/gateway.h"
#include "library/name_writers.h"
#include "library/put_sources.h"

namespace penstock::client {

/// Fails if the mount would take `target` but never publish it.
Result<> check_not_withheld(const std::string& target, const std::vector<Mount>& mounts);

/// The canonical form of a put's destination, which must be in a mount.
Result<std::string> place_of(const Gateway& gateway, const std::string& destination);
/// Makes sure of the directory that a put goes into, and makes it if that is asked for.
Result<> prepare_directory(NameWriter& names, const std::string& directory, const FullPutOptions& options);

/// Names the target of each source as `cp` would. Fails, before anything is sent, if the destination is
/// unusable or two sources would get the same name.
Result<std::vector<CopyItem>> plan_put(const Gateway& gateway, const std::vector<std::string>& sources,
                                       const std::string& destination, const FullPutOptions& options);

/// The one item of a put that takes a selection from the directory `source` into `target`.
Result<CopyItem> plan_selective_put(const Gateway& gateway, const std::string& source,
                                    const std::string& target, const FullPutOptions& options);
Result<Selection> select(const std::vector<std::string>& listed);

}  // namespace penstock::client
