#pragma once

// The objects of the fake device. All are guarded by Fabric::mutex.

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/fd.h"
#include "fake_verbs.h"
#include "link/rdma/verbs.h"

namespace penstock::testing::fake {

/// A queue behind a descriptor that is readable while it holds anything.
template <class T>
struct Mailbox {
  void push(T item) {
    items.push_back(std::move(item));
    ::eventfd_write(bell.get(), 1);
  }

  std::optional<T> pop() {
    EXPECT_NE(::fcntl(bell.get(), F_GETFL) & O_NONBLOCK, 0) << "reading an event could block";
    errno = EAGAIN;
    if (items.empty()) return std::nullopt;
    T item = std::move(items.front());
    items.pop_front();
    eventfd_t ignored = 0;
    ::eventfd_read(bell.get(), &ignored);
    return item;
  }

  template <class Predicate>
  void remove_if(const Predicate& predicate) {
    eventfd_t ignored = 0;
    for (size_t n = std::erase_if(items, predicate); n > 0; --n) ::eventfd_read(bell.get(), &ignored);
  }

  Fd bell{::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)};
  std::deque<T> items;
};

struct Device : ibv_context {
  ibv_device identity{.transport_type = IBV_TRANSPORT_IB, .name = "fake0"};
  Mailbox<ibv_async_event> events;
  bool removed = false;
};

struct Domain : ibv_pd {
  size_t users = 0;
};

struct CompletionChannel : ibv_comp_channel {
  Mailbox<ibv_cq*> events;
};

/// A posted request, and what the adapter read from it or will write to it.
struct Request {
  uint64_t id = 0;
  MutableBytes memory;
  std::string content;
};

struct Completion {
  Request request;
  bool is_send = false;
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint32_t vendor_code = 0;
};

struct Id;
struct Pair;

struct Queue : ibv_cq {
  std::deque<Completion> entries;
  Pair* pair = nullptr;
  bool armed = false;
  size_t unacknowledged = 0;
};

struct Pair : ibv_qp {
  Id* id = nullptr;
  ibv_qp_cap limits{};
  std::deque<Request> sends;
  std::deque<Request> receives;
  size_t send_slots = 0;
  size_t receive_slots = 0;
  bool has_received = false;
  bool broken = false;
};

struct Event : rdma_cm_event {
  std::string data;
};

struct EventChannel : rdma_event_channel {
  Mailbox<std::unique_ptr<Event>> events;
};

struct Id : rdma_cm_id {
  Id* peer = nullptr;
  bool listening = false;
  bool passive = false;
  bool connected = false;
  bool awaits_notify = false;
  bool has_ack_timeout = false;
  size_t unacknowledged = 0;
};

struct Fabric {
  std::mutex mutex;
  std::condition_variable changed;
  const std::thread::id test_thread = std::this_thread::get_id();
  FakeFabric::Behaviour behaviour;
  std::deque<Device> devices;  ///< The last is the current one.
  std::set<Id*> ids;
  std::set<Pair*> pairs;
  std::map<uint32_t, ibv_mr*> regions;
  std::optional<std::string> forged_request;
  size_t objects = 0;
  size_t unacknowledged_async = 0;
  size_t locked_bytes = 0;
  size_t blocked_calls = 0;
  size_t largest_message_bytes = 0;
  int traffic_class = 0;
  uint32_t next_key = 1;
  uint16_t next_port = 30000;

  Device* device() { return devices.back().removed ? nullptr : &devices.back(); }

  /// Whether this is the call that the test wants to fail. Sets errno if so.
  bool call_fails() {
    std::optional<size_t>& calls = behaviour.calls_until_failure;
    if (!calls || (*calls)-- > 0) return false;
    calls.reset();
    errno = EINVAL;
    return true;
  }

  template <class T>
  T* create() {
    if (call_fails()) return nullptr;
    ++objects;
    return new T();
  }

  template <class T>
  int destroy(T* object) {
    --objects;
    delete object;
    return 0;
  }
};

inline Fabric* fabric = nullptr;

inline std::unique_lock<std::mutex> lock() { return std::unique_lock(fabric->mutex); }

/// fake_verbs_queues.cc
void install_queue_calls(link::rdma::Verbs& verbs);
void install_queue_calls(ibv_context_ops& ops);
void transmit(Pair& pair);
void flush(Pair& pair);
void fail_first_send(Pair& pair, ibv_wc_status status, uint32_t vendor_code);

/// fake_verbs_cm.cc
void install_cm_calls(link::rdma::Verbs& verbs);
void notify_id(Id& id, rdma_cm_event_type type, int status = 0, std::string data = {});

}  // namespace penstock::testing::fake
