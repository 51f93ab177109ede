#pragma once

// Frames as SEND/RECV on a reliable queue pair, connected by rdma_cm. No memory is open to remote access.

#include <cstdint>
#include <memory>

#include "base/result.h"
#include "link/context.h"

namespace penstock::link::rdma {

/// Fails, with the remedy, if there is no device or `locked_bytes` of memory cannot be registered.
Result<> check_usable(const Verbs& verbs, uint64_t locked_bytes);

/// Touches no device until it is used. Destroying it waits for the teardown of its channels.
std::unique_ptr<Carrier> create_carrier(Context& context, const Verbs& verbs);

}  // namespace penstock::link::rdma
