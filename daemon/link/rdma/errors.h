#pragma once

// RDMA's failures as plain causes. None has a code that would read as the peer's refusal.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "link/rdma/verbs.h"

namespace penstock::link::rdma {

/// For example "retry_exc_err". These are labels of a metric, and do not change.
std::string status_name(ibv_wc_status status);

/// The vendor code is shown and never interpreted: no vendor publishes a table.
Error completion_error(ibv_wc_status status, uint32_t vendor_code);

/// For an event that ends a connection or a listener.
Error connection_error(rdma_cm_event_type event, int status);

/// "cannot WHAT for RDMA", for a call that failed with `code`.
Failure call_failure(std::string_view what, int code);

Failure no_library(std::string_view cause);
Failure no_device();
Failure no_device_at(std::string_view address);
Failure on_loopback(std::string_view address);
/// Unlike a rejection by its kernel, one by the peer itself carries a head.
Error rejection_by_peer();
Failure registration_failure(uint64_t bytes, int code);

}  // namespace penstock::link::rdma
