#pragma once

#include <memory>

#include "base/event_loop.h"
#include "link/channel.h"

namespace penstock::link::tcp {

/// Frames on a TCP stream. Payload goes between the socket and its pool buffer with no copy in between.
std::unique_ptr<Carrier> create_carrier(EventLoop& loop);

}  // namespace penstock::link::tcp
