#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/units.h"

namespace penstock {

class BufferPool;

/// A move-only lease on one slot of a BufferPool. Dropping it is the only way back, on every path.
///
/// A slot is [headroom][payload][tailroom]. The payload starts on a page boundary, for O_DIRECT; a link puts
/// its head just before the payload and the commands just behind it, so a message is one stretch of memory.
class Buffer {
 public:
  static constexpr size_t kHeadroomBytes = 4 * kKiB;
  static constexpr size_t kTailroomBytes = 72 * kKiB;

  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  explicit operator bool() const { return pool_ != nullptr; }
  const BufferPool& pool() const { return *pool_; }
  MutableBytes slot() const;
  MutableBytes payload() const;

  /// When this lease is dropped, `taker` gets the buffer instead of the pool, once, on the same thread. This
  /// is how a link learns that a received message is consumed. If `taker` drops it too, it goes to the pool.
  void divert(std::function<void(Buffer)> taker) { taker_ = std::move(taker); }

 private:
  friend class BufferPool;
  Buffer(BufferPool* pool, size_t index) : pool_(pool), index_(index) {}
  void swap(Buffer& other) noexcept;

  BufferPool* pool_ = nullptr;
  size_t index_ = 0;
  std::function<void(Buffer)> taker_;
};

/// Equal buffers in one anonymous mapping, which is registered whole with verbs and with io_uring.
/// Thread-safe. The pool must outlive its leases.
class BufferPool {
 public:
  static Result<std::unique_ptr<BufferPool>> create(size_t payload_bytes, size_t count);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// The most recently returned buffer, which is likeliest to be in cache; an empty lease if none is free.
  Buffer try_acquire();

  /// Called whenever a buffer comes back, on any thread and under the pool's lock: it should only ring a
  /// Wakeup. Once this returns, the listener that it replaces is not called again.
  void on_return(std::function<void()> listener);

  MutableBytes memory() const { return memory_; }
  size_t payload_bytes() const { return payload_bytes_; }
  size_t count() const { return memory_.size() / slot_bytes_; }
  size_t available() const { return available_; }

 private:
  friend class Buffer;
  BufferPool(MutableBytes memory, size_t payload_bytes, size_t slot_bytes);
  void give_back(size_t index);

  MutableBytes memory_;
  size_t payload_bytes_;
  size_t slot_bytes_;
  Mutex mutex_;
  std::vector<size_t> free_ GUARDED_BY(mutex_);
  std::atomic<size_t> available_ = 0;
  std::function<void()> on_return_ GUARDED_BY(mutex_);
};

}  // namespace penstock
