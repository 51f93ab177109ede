#pragma once

#include <memory>

#include "base/event_loop.h"
#include "base/result.h"
#include "disk/engine.h"

namespace penstock::disk {

/// Fails, with cause and remedy, where the kernel lacks io_uring or forbids it.
Result<std::unique_ptr<Engine>> create_uring_engine(EventLoop& loop, const EngineSettings& settings);

}  // namespace penstock::disk
