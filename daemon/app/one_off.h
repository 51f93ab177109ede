#pragma once

// The two ends of a copy that needs no configuration, no mount and no service. Call them before the process
// has any other thread.

#include <string>

#include "base/result.h"
#include "base/sums.h"
#include "config/one_off.h"

namespace penstock {

/// Receives into `directory` until a signal ends it.
Result<> serve_directory(const config::OneOff& settings, const std::string& listen,
                         const std::string& directory);

/// The sender that a `put` or a `get` starts for a penstock:// address. It writes a line with the name of its
/// socket, or with an error, to its standard output, and runs until its standard input ends. `command` tells
/// that command from others.
Result<> send_directly(const config::OneOff& settings, const std::string& address, const std::string& command,
                       SumKinds sums);

}  // namespace penstock
