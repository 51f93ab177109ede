#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/runtime.h"
#include "link/channel.h"
#include "link/endpoint.h"
#include "link/tls.h"

namespace penstock::link {

class Session;
namespace rdma {
struct Verbs;
}

/// How an endpoint's memory is divided.
struct Layout {
  Layout(const Settings& settings, Role role);

  size_t payload_bytes;
  size_t window;        ///< Messages that one link can receive.
  size_t link_buffers;  ///< The window, and the spare buffers in which control frames land.
  size_t send_buffers;
  size_t receive_buffers;
};

/// What the parts of one endpoint share. It belongs to the loop's thread.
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
  std::vector<Session*> sessions;  ///< Oldest first.
  std::unique_ptr<Executor> resolver = loop.runtime().make_executor("resolve", 1);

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

std::unique_ptr<Dialer> create_dialer(Context& context, Carriers& carriers, Address peer,
                                      Dialer::Handler& handler);

Result<std::unique_ptr<Listener>> create_listener(Context& context, Carriers& carriers,
                                                  const Address& address, Listener::Handler& handler);

}  // namespace penstock::link
