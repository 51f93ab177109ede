#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/numa.h"
#include "base/result.h"
#include "base/task.h"

namespace penstock::disk {

enum class Method {
  io_uring,
  /// Without registered buffers, which would take the locked memory that RDMA needs.
  io_uring_unregistered,
  plain,
};

struct EngineSettings {
  Method method = Method::io_uring;
  std::vector<const BufferPool*> pools;  ///< To register.
  size_t depth = 8;                      ///< How many requests plain calls may have under way at once.
  // For create_isolated_engine().
  size_t rings = 1;
  NumaNodes numa_nodes;
};

/// How an engine reaches the disk, for `status` and `doctor`.
struct EngineInfo {
  Method method = Method::plain;  ///< That, or io_uring.
  bool registered_buffers = false;
  std::string note;  ///< Why it is less than io_uring with registered buffers, and the remedy; or empty.
};

/// Reads and writes files without blocking an event loop. It belongs to the thread of that loop.
///
/// A request moves all of its bytes or fails, and requests finish in any order. The descriptor and the memory
/// must stay valid until the callback, which runs on the loop and never inside the call that asked for it.
/// Destruction waits for the requests in flight and drops their callbacks.
class Engine {
 public:
  using Done = Callback<void(Result<>)>;

  /// Uses io_uring with registered buffers, as far as the settings and the system allow.
  static std::unique_ptr<Engine> create(EventLoop& loop, const EngineSettings& settings);
  virtual ~Engine() = default;

  /// Meeting the end of the file first is the error ENODATA.
  virtual void read(int fd, MutableBytes out, uint64_t offset, Done done) = 0;
  virtual void write(int fd, Bytes data, uint64_t offset, Done done) = 0;

  virtual const EngineInfo& info() const = 0;
};

}  // namespace penstock::disk
