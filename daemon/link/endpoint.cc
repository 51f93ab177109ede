#include "link/endpoint.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/units.h"
#include "link/rdma/carrier.h"
#include "link/rdma/verbs.h"
#include "link/session.h"
#include "link/tcp/carrier.h"

namespace penstock::link {
namespace {

constexpr size_t kMaxLinks = 256;
/// The window toward a sender, which gets acknowledgements and, now and then, a file back.
constexpr size_t kReturnWindow = 4;
constexpr size_t kMostDefaultWorkers = 8;

/// There is room for two strands even with one worker, so that a second address needs no setting at the peer.
size_t buffers_of_link(const Settings& settings, size_t window, size_t least_window) {
  const size_t strands = std::max<size_t>({settings.workers, settings.strands, 2});
  return std::max(round_up(window, strands), strands * std::min(window, least_window)) +
         strands * kMinControlCredits;
}

class PooledEndpoint final : public Endpoint {
 public:
  PooledEndpoint(EventLoop& loop, const Settings& settings, Role role, std::vector<Key> keys)
      : context_{loop, settings, role, Layout(settings, role), std::move(keys)} {}

  ~PooledEndpoint() override {
    if (context_.send_pool) context_.send_pool->on_return({});  // Its listener may be gone by now.
    on_each_worker([](Worker& worker) {
      for (Session* const session : std::vector(worker.sessions)) session->abort();
      CHECK(worker.sessions.empty());
    });
    for (Worker& worker : context_.workers) {
      if (worker.thread) worker.thread->stop();  // First, since its sessions read the pointer.
      worker.thread.reset();
    }
    context_.mailbox.clear();
  }

  Result<> open(const std::function<Result<Carriers>(Context&)>& carriers) {
    const Layout& layout = context_.layout;
    const Settings& settings = context_.settings;
    context_.tls = TRY(create_tls_context());
    context_.send_pool = TRY(BufferPool::create(layout.payload_bytes, layout.send_buffers));
    context_.receive_pool = TRY(BufferPool::create(layout.payload_bytes, layout.receive_buffers));
    allocate_on(settings.numa_nodes, context_.send_pool->memory());
    allocate_on(settings.numa_nodes, context_.receive_pool->memory());
    for (size_t index = 0; settings.workers > 1 && index < settings.workers; ++index) {
      NumaNodes node = node_of_thread(settings.numa_nodes, index);
      std::unique_ptr<EventLoop> made = TRY(EventLoop::create());
      EventLoop& loop = *made;
      std::unique_ptr<LoopThread> thread =
          TRY(LoopThread::start(made, fmt::format("worker-{}", index), node));
      context_.workers.push_back({loop, std::move(thread), std::move(node)});
    }
    carriers_ = TRY(carriers(context_));
    return {};
  }

  BufferPool& send_pool() override { return *context_.send_pool; }
  const BufferPool& receive_pool() const override { return *context_.receive_pool; }
  const Settings& settings() const override { return context_.settings; }

  std::unique_ptr<Dialer> dial(std::vector<Address> addresses, Dialer::Handler& handler) override {
    CHECK(context_.role == Role::sending);
    return create_dialer(context_, carriers_, std::move(addresses), handler);
  }

  Result<std::unique_ptr<Listener>> listen(const Address& address, Listener::Handler& handler) override {
    CHECK(context_.role == Role::receiving);
    return create_listener(context_, carriers_, address, handler);
  }

  void set_keys(std::vector<Key> keys) override {
    CHECK(!keys.empty());
    context_.keys = std::move(keys);
    ++context_.key_changes;
    on_each_worker([keys = context_.keys](Worker& worker) {
      for (Session* const session : worker.sessions) session->check_key(keys);
    });
  }

  Counters counters() const override {
    const Lock lock(context_.counters_mutex);
    return context_.counters;
  }

 private:
  template <class Work>
  void on_each_worker(const Work& work) {
    work(context_.own);
    for (Worker& worker : context_.workers) worker.loop.post([&worker, work] { work(worker); });
  }

  Context context_;
  Carriers carriers_;
};

}  // namespace

std::string_view to_string(Transport transport) {
  return transport == Transport::rdma ? "rdma" : transport == Transport::tcp ? "tcp" : "memory";
}

// A sender has two windows, so that it can reconnect while the adapter still holds the buffers of a dead
// link.
Layout::Layout(const Settings& settings, Role role)
    : payload_bytes(std::bit_floor(std::min<uint64_t>(settings.buffer_bytes, kMaxPayloadBytes))),
      window(role == Role::sending ? std::min(settings.window, kReturnWindow) : settings.window),
      link_buffers(buffers_of_link(settings, window, role == Role::sending ? 1 : 2)),
      send_buffers(role == Role::sending ? std::max(settings.window, 2 * settings.workers)
                                         : 2 * kReturnWindow),
      receive_buffers(link_buffers * (role == Role::sending ? 2 : settings.links)) {}

size_t default_workers() { return std::clamp<size_t>(usable_processors() / 2, 1, kMostDefaultWorkers); }

uint64_t pool_bytes(const Settings& settings, Role role) {
  const Layout layout(settings, role);
  return (layout.send_buffers + layout.receive_buffers) *
         (Buffer::kHeadroomBytes + layout.payload_bytes + Buffer::kTailroomBytes);
}

Result<> validate(const Settings& settings) {
  if (settings.buffer_bytes < kMinPayloadBytes) {
    return fail(EINVAL, "a buffer size of {} is too small. Use {} to {}.",
                format_bytes(settings.buffer_bytes), format_bytes(kMinPayloadBytes),
                format_bytes(kMaxPayloadBytes));
  }
  if (settings.window == 0 || settings.window > kMaxWindow) {
    return fail(EINVAL, "a window of {} buffers is out of range. Use 1 to {}.", settings.window, kMaxWindow);
  }
  if (settings.links == 0 || settings.links > kMaxLinks) {
    return fail(EINVAL, "{} links at once is out of range. Use 1 to {}.", settings.links, kMaxLinks);
  }
  if (std::min(settings.workers, settings.strands) == 0 ||
      std::max(settings.workers, settings.strands) > kMaxWorkers) {
    return fail(EINVAL, "the number of workers or addresses is out of range. Use 1 to {}.", kMaxWorkers);
  }
  const Timeouts& t = settings.timeouts;
  if (std::min({t.connect, t.handshake, t.heartbeat, t.first_backoff}) <= Duration(0) ||
      t.silence < 3 * t.heartbeat || t.longest_backoff < t.first_backoff) {
    return fail(EINVAL, "link timeouts must be positive, and silence must last three heartbeats or more.");
  }
  return {};
}

Result<std::unique_ptr<Endpoint>> assemble_endpoint(
    EventLoop& loop, const Settings& settings, Role role, std::vector<Key> keys,
    const std::function<Result<Carriers>(Context&)>& carriers) {
  TRY(validate(settings));
  if (keys.empty()) return fail(EINVAL, "there is no key. Make one with `penstock keygen FILE`.");
  const uint64_t memory_bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (pool_bytes(settings, role) > memory_bytes / 2) {
    return fail(
        ENOMEM,
        "buffers would take {} of this node's {} of memory. Lower buffer_count, max_links or workers.",
        format_bytes(pool_bytes(settings, role)), format_bytes(memory_bytes));
  }
  auto endpoint = std::make_unique<PooledEndpoint>(loop, settings, role, std::move(keys));
  TRY(endpoint->open(carriers));
  return endpoint;
}

Result<Carriers> create_carriers(Context& context, const rdma::Verbs& verbs) {
  if (context.settings.transport == TransportChoice::tcp)
    return Carriers{.required = tcp::create_carrier(context.loop)};
  if (context.settings.transport == TransportChoice::automatic) {
    return Carriers{rdma::create_carrier(context, verbs), tcp::create_carrier(context.loop)};
  }
  TRY(rdma::check_usable(verbs, pool_bytes(context.settings, context.role)));
  return Carriers{.required = rdma::create_carrier(context, verbs)};
}

Result<std::unique_ptr<Endpoint>> create_endpoint(EventLoop& loop, const Settings& settings, Role role,
                                                  std::vector<Key> keys) {
  return assemble_endpoint(loop, settings, role, std::move(keys),
                           [](Context& context) { return create_carriers(context, rdma::system_verbs()); });
}

}  // namespace penstock::link
