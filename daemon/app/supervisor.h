#pragma once

#include "base/result.h"
#include "config/config.h"

namespace penstock {

/// Starts the daemon and runs it until a signal or an unmount has ended it and the drain is over. It answers
/// to systemd meanwhile, and keeps the metrics file. Call it before the process has any other thread.
Result<> supervise(config::Config config);

}  // namespace penstock
