#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>

#include "base/event_loop.h"
#include "base/fd.h"
#include "base/result.h"
#include "link/context.h"
#include "link/rdma/verbs.h"

namespace penstock::link::rdma {

/// An endpoint's pools, registered with one device for local access only. Any thread may drop the last
/// reference, but each holder must keep a CmId on the device until it has.
class Device {
 public:
  static Result<std::shared_ptr<Device>> create(const Verbs& verbs, ibv_context* device,
                                                const Context& context);

  ibv_pd* domain() const { return domain_.get(); }
  uint32_t send_key() const { return send_pool_->lkey; }
  uint32_t receive_key() const { return receive_pool_->lkey; }

 private:
  Owned<ibv_pd> domain_;
  Owned<ibv_mr> send_pool_;
  Owned<ibv_mr> receive_pool_;
};

/// A little registered memory outside the pools, handed out and taken back in the same order.
/// It belongs to one thread at a time.
class Ring {
 public:
  static Result<std::unique_ptr<Ring>> create(const Verbs& verbs, const Device& device, size_t bytes);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  uint32_t key() const { return region_->lkey; }
  /// One contiguous piece, or nothing if that must wait.
  MutableBytes take(size_t bytes);
  void release_oldest() { taken_.pop_front(); }

 private:
  explicit Ring(MutableBytes memory) : memory_(memory) {}

  MutableBytes memory_;
  Owned<ibv_mr> region_;
  std::deque<MutableBytes> taken_;
};

/// What the context pointer of a queue pair and of its completion queue points to: the name of the
/// asynchronous event that broke them, or null.
using FaultNote = std::atomic<const char*>;

/// Reads and acknowledges a device's asynchronous events. librdmacm shares one context among all endpoints of
/// the process, and an event goes to any one reader; so a reader only logs it or leaves a FaultNote, which is
/// safe from every thread because a queue cannot be destroyed until its event is acknowledged.
/// Each holder must keep a CmId on the device.
class AsyncEvents {
 public:
  static Result<std::shared_ptr<AsyncEvents>> create(const Verbs& verbs, ibv_context* device,
                                                     EventLoop& loop);
  AsyncEvents(const Verbs& verbs, ibv_context* device) : verbs_(verbs), device_(device) {}

  /// For any thread. Returns false if the device is gone.
  bool read();

 private:
  const Verbs& verbs_;
  ibv_context* const device_;
  Fd fd_;  ///< A duplicate, since two endpoints may share one loop.
  std::unique_ptr<Watch> watch_;
};

}  // namespace penstock::link::rdma
