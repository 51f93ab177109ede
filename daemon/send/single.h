#pragma once

// Jobs that are one command and its answer.

#include "send/job.h"

namespace penstock::send {

/// The largest file that travels inside its request. The receiver writes such files from the threads that
/// create them; larger ones gain more from streaming than they lose to its two extra steps.
constexpr uint64_t kMaxPackedBytes = 256 * kKiB;

/// For an operation that moves no content.
std::shared_ptr<OperationJob> make_bare_job(Desk& desk, spool::Operation operation);

/// For a `file` of at most kMaxPackedBytes. It hands over to an upload if the file has holes, is larger than
/// a message, or arrives damaged.
std::shared_ptr<OperationJob> make_packed_job(Desk& desk, spool::Operation operation);

}  // namespace penstock::send
