#pragma once

// The commands by which a client does to an export what it would otherwise do through the mount.

#include "control/exchange.h"
#include "direct/direct_mount.h"

namespace penstock::direct {

/// Tells the client what holds its command up. Fails once the client has gone or the server is closing.
Result<> report_progress(control::Exchange& exchange, DirectMount& mount, uint64_t done_bytes = 0);
/// Waits for an operation, and reports meanwhile.
Result<spool::Outcome> await(control::Exchange& exchange, DirectMount& mount, PostedOperation& posted,
                             uint64_t done_bytes = 0);

/// MAKE and SET_ATTRIBUTES.
Result<> serve_names(control::Exchange& exchange, DirectMount& mount, const protocol::Request& request);
Result<> serve_browse(control::Exchange& exchange, DirectMount& mount, const protocol::Request& request);
Result<> serve_stream(control::Exchange& exchange, DirectMount& mount,
                      const control::ReceivedRequest& received);

}  // namespace penstock::direct
