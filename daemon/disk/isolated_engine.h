#pragma once

#include <memory>

#include "base/event_loop.h"
#include "base/result.h"
#include "disk/engine.h"

namespace penstock::disk {

/// Like Engine::create(), but a file system that hangs under this engine holds up neither `loop` nor any
/// other engine.
///
/// A ring alone does not give that. Linux 6.1 waits for a frozen file system inside io_uring_enter(2), and
/// all rings of one thread share the kernel's workers and their 64 queues. So each ring gets its own thread.
Result<std::unique_ptr<Engine>> create_isolated_engine(EventLoop& loop, const EngineSettings& settings);

}  // namespace penstock::disk
