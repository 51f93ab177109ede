#pragma once

#include <string>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sparse.h"
#include "send/sender.h"

namespace penstock::bench {

/// Has a sender of its own `put` all of `source`, which the receiver then removes instead of publishing it.
/// Returns the time that it took, without that of connecting. The rate limit does not apply. Blocks.
Result<Duration> rehearse(send::Options options, Fd source, const GoOn& go_on);

/// The error for a link that could not be made, or has ended.
Failure broken_off(const Error& cause);

/// The error for a receiver without Capability::bench.
Failure too_old(const std::string& address);

}  // namespace penstock::bench
