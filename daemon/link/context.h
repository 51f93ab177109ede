#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/loop_thread.h"
#include "base/mailbox.h"
#include "base/mutex.h"
#include "base/numa.h"
#include "base/result.h"
#include "base/runtime.h"
#include "link/channel.h"
#include "link/endpoint.h"
#include "link/tls.h"

namespace penstock::link {

class Bundle;
class Session;
namespace rdma {
struct Verbs;
}

/// So that one name whose server is down holds up no other.
constexpr size_t kResolverThreads = 4;

/// How an endpoint's memory is divided.
struct Layout {
  Layout(const Settings& settings, Role role);

  size_t most_strands() const { return std::min(link_buffers / kLeastStrandBuffers, kMaxStrands); }

  size_t payload_bytes;
  size_t window;        ///< Messages that one link can receive.
  size_t link_buffers;  ///< The window, and for each strand the spare buffers in which control frames land.
  size_t send_buffers;
  size_t receive_buffers;
};

/// A loop on which sessions run.
struct Worker {
  EventLoop& loop;
  std::unique_ptr<LoopThread> thread;  ///< None if the loop is the endpoint's.
  NumaNodes node;
  std::vector<Session*> sessions;  ///< For its own thread. Oldest first.
  size_t links = 0;                ///< For the endpoint's thread.
};

/// What the parts of one endpoint share. It belongs to the loop's thread; workers use only what is constant,
/// the pools, the mailbox and the counters.
struct Context {
  void count(uint64_t Counters::* counter) {
    const Lock lock(counters_mutex);
    ++(counters.*counter);
  }
  void count_completion_error(const std::string& status) {
    const Lock lock(counters_mutex);
    ++counters.completion_errors[status];
  }
  bool has_free_window() const { return receive_pool->available() >= layout.link_buffers; }

  EventLoop& loop;
  const Settings settings;
  const Role role;
  const Layout layout;
  std::vector<Key> keys;
  uint64_t key_changes = 0;
  TlsContext tls;
  std::unique_ptr<BufferPool> send_pool;
  std::unique_ptr<BufferPool> receive_pool;
  Mailbox mailbox{loop};  ///< From the workers.
  Worker own{loop};
  std::deque<Worker> workers;  ///< If there are none, `own` does their work.
  std::map<LinkId, Bundle*> bundles;
  std::unique_ptr<Executor> resolver = loop.runtime().make_executor("resolve", kResolverThreads);

  mutable Mutex counters_mutex;
  Counters counters GUARDED_BY(counters_mutex);
};

/// The transports of an endpoint. The second is used where the first cannot be.
struct Carriers {
  std::unique_ptr<Carrier> preferred;  ///< May be null.
  std::unique_ptr<Carrier> required;
};

/// The carriers that the settings ask for.
Result<Carriers> create_carriers(Context& context, const rdma::Verbs& verbs);

/// An endpoint over any transports.
Result<std::unique_ptr<Endpoint>> assemble_endpoint(
    EventLoop& loop, const Settings& settings, Role role, std::vector<Key> keys,
    const std::function<Result<Carriers>(Context&)>& carriers);

std::unique_ptr<Dialer> create_dialer(Context& context, Carriers& carriers, std::vector<Address> addresses,
                                      Dialer::Handler& handler);

Result<std::unique_ptr<Listener>> create_listener(Context& context, Carriers& carriers,
                                                  const Address& address, Listener::Handler& handler);

}  // namespace penstock::link
