#pragma once

#include <memory>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "disk/engine.h"

namespace penstock::disk {

/// Fails, with cause and remedy, where the kernel lacks io_uring or forbids it.
Result<std::unique_ptr<Engine>> create_uring_engine(EventLoop& loop,
                                                    const std::vector<const BufferPool*>& pools);

}  // namespace penstock::disk
