#pragma once

#include <string_view>

namespace penstock {

/// Sends systemd a message of sd_notify(3), and returns whether it is listening. The protocol is one
/// datagram, and is meant to be spoken without libsystemd, which the portable packages could not carry.
bool notify_service_manager(std::string_view state);

}  // namespace penstock
