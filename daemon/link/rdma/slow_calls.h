#pragma once

#include <memory>

#include "base/event_loop.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/task.h"

namespace penstock::link::rdma {

/// Makes the calls of librdmacm that can block, each on a thread of its own: resolving a route waits for
/// ibacm without a deadline, and connecting takes up to 10 s on iWARP. It belongs to the loop's thread.
/// Destruction waits a moment for the calls that are out, and leaves the others behind.
class SlowCalls {
 public:
  explicit SlowCalls(EventLoop& loop);
  SlowCalls(const SlowCalls&) = delete;
  SlowCalls& operator=(const SlowCalls&) = delete;
  ~SlowCalls();

  /// `call` must own all that it uses, and is destroyed on its thread. `done` gets its errno, or 0 if it
  /// returned 0; it runs on the loop, perhaps after this object is gone, and perhaps never.
  Result<> start(Callback<int()> call, Callback<void(int code)> done);

 private:
  struct Shared {
    Mutex mutex;
    Condition returned;
    size_t out GUARDED_BY(mutex) = 0;
    EventLoop* loop GUARDED_BY(mutex) = nullptr;
  };

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace penstock::link::rdma
