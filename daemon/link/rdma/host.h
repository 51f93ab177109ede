#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "base/task.h"
#include "base/thread_pool.h"
#include "link/rdma/cm_id.h"
#include "link/rdma/device.h"
#include "link/rdma/queue_pair.h"
#include "link/rdma/slow_calls.h"

namespace penstock::link::rdma {

/// The objects of one connection, which any thread may destroy.
struct Objects {
  CmId id;
  std::unique_ptr<QueuePair> pair;  ///< May be null.
};

/// What the connections of one endpoint share: its devices, and the threads that tear connections down.
/// It belongs to the loop's thread. Destruction waits for those threads.
class Host {
 public:
  Host(Context& context, const Verbs& verbs)
      : context_(context),
        verbs_(verbs),
        slow_calls_(context.loop),
        relist_(context.loop, [this] { relist_devices(); }) {}

  Context& context() const { return context_; }
  const Verbs& verbs() const { return verbs_; }

  Result<CmId> create_id();

  /// These are made at first use, and last as long as somebody holds them.
  Result<std::shared_ptr<Device>> device(ibv_context* device);
  Result<std::shared_ptr<AsyncEvents>> async_events(ibv_context* device);

  /// Lets go of them off the loop, since destroying them can take 50 s, and only then returns their buffers
  /// to the pools. Somebody else may hold them for longer only if they have no such buffer.
  void tear_down(std::shared_ptr<Objects> objects);
  /// For the calls that can block.
  SlowCalls& slow_calls() { return slow_calls_; }
  size_t teardowns() const { return dying_.size(); }

 private:
  /// Enough that connections which are stuck seldom hold up one which is not.
  static constexpr size_t kTeardownThreads = 16;

  void relist_devices();
  /// Runs `work` on a thread, and then `done` on the loop unless the host is gone by then.
  void offload(Task work, Task done);

  Context& context_;
  const Verbs& verbs_;
  std::map<ibv_context*, std::weak_ptr<Device>> devices_;
  std::map<ibv_context*, std::weak_ptr<AsyncEvents>> async_events_;
  std::list<std::vector<Buffer>> dying_;
  SlowCalls slow_calls_;
  bool has_seen_device_ = false;
  Timer relist_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  ThreadPool threads_{"rdma-teardown", kTeardownThreads};  ///< Last, so that it finishes first.
};

}  // namespace penstock::link::rdma
