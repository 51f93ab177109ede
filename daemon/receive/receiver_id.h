#pragma once

#include <string>

#include "base/result.h"
#include "receive/options.h"

namespace penstock::receive {

/// For Welcome::receiver_id. It is derived and not stored, because a stored one would be copied with a disk
/// image. The state directory must exist. Blocks, so call it before serving.
Result<std::string> derive_receiver_id(const Options& options);

}  // namespace penstock::receive
