#include "rig.h"

#include <dirent.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>

#include "fake_verbs.h"
#include "link/context.h"

namespace penstock::testing {

link::Message Node::message(std::string commands, std::string_view payload) const {
  link::Message message{.commands = std::move(commands), .payload_bytes = payload.size()};
  if (payload.empty()) return message;
  message.buffer = endpoint->send_pool().try_acquire();
  if (!message.buffer) throw std::runtime_error("the send pool is empty");
  std::memcpy(message.buffer.payload().data(), payload.data(), payload.size());
  return message;
}

link::Settings test_settings() {
  return {.buffer_bytes = 16 * kKiB,
          .window = 4,
          .links = 2,
          .timeouts = {.connect = 60s,
                       .handshake = 60s,
                       .heartbeat = 50ms,
                       .silence = 60s,
                       .first_backoff = 2ms,
                       .longest_backoff = 50ms}};
}

size_t open_descriptors() {
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir("/proc/self/fd"), ::closedir);
  size_t count = 0;
  while (::readdir(directory.get()) != nullptr) ++count;  // NOLINT(concurrency-mt-unsafe)
  return count;
}

Rig::Rig(Wire wire) : wire_(wire) {
  if (wire == Wire::fake_verbs) fabric_ = std::make_shared<FakeFabric>();
}

Rig::~Rig() = default;

void Rig::SetUp() {
  if (wire_ != Wire::rdma) return;
  if (const char* const address = std::getenv("PENSTOCK_RDMA_ADDRESS")) {
    host_ = address;
    return;
  }
  const char* const required = std::getenv("PENSTOCK_REQUIRE");
  ASSERT_FALSE(required != nullptr && std::strstr(required, "rdma") != nullptr)
      << "RDMA is required, but PENSTOCK_RDMA_ADDRESS is not set";
  GTEST_SKIP() << "set PENSTOCK_RDMA_ADDRESS to the address of an RDMA device";
}

void Rig::TearDown() {
  network_.faults() = {};
  if (fabric_) fabric_->change([](FakeFabric::Behaviour& behaviour) { behaviour = {}; });
  for (Node& node : nodes_) {
    node.dialer.reset();
    node.listener.reset();
    node.ends.clear();
  }
  run_until([&] {
    return std::ranges::all_of(nodes_, [](const Node& node) { return !node.endpoint || node.pools_full(); });
  });
  nodes_.clear();
}

Result<std::unique_ptr<link::Endpoint>> Rig::create_endpoint(link::Settings settings, link::Role role,
                                                             std::vector<link::Key> keys,
                                                             EventLoop* other_loop) {
  EventLoop& loop = other_loop != nullptr ? *other_loop : *loop_;
  settings.workers = std::max(settings.workers, workers_);
  if (wire_ == Wire::memory) return network_.create_endpoint(settings, role, std::move(keys));
  if (!chooses_transport_) {
    settings.transport = wire_ == Wire::tcp ? link::TransportChoice::tcp : link::TransportChoice::rdma;
  }
  if (!fabric_) return link::create_endpoint(loop, settings, role, std::move(keys));
  return link::assemble_endpoint(loop, settings, role, std::move(keys), [](link::Context& context) {
    return link::create_carriers(context, FakeFabric::verbs());
  });
}

Node& Rig::receiver(const link::Settings& settings, std::vector<link::Key> keys, uint16_t port) {
  Node& node = nodes_.emplace_back();
  node.endpoint = must(create_endpoint(settings, link::Role::receiving, std::move(keys)));
  node.listener = must(node.endpoint->listen({host_, port}, node));
  return node;
}

// The range and the claims are those of tests/e2e/harness/site.py.
uint16_t Rig::claim_port() {
  std::random_device random;
  for (int attempt = 0; attempt < 200; ++attempt) {
    const auto port = static_cast<uint16_t>(20000 + random() % 12000);
    const std::string name = fmt::format("penstock-test-port-{}", port);
    sockaddr_un abstract{.sun_family = AF_UNIX};
    name.copy(abstract.sun_path + 1, name.size());
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
    Fd claim(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const link::SocketAddress address = must(link::resolve({host_, port})).front();
    const Fd trial(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::bind(claim.get(), reinterpret_cast<const sockaddr*>(&abstract), length) == 0 &&
        ::bind(trial.get(), address.get(), address.size()) == 0) {
      port_claims_.push_back(std::move(claim));
      return port;
    }
  }
  throw std::runtime_error("no free port");
}

Node& Rig::sender(uint16_t port, const link::Settings& settings, link::Key key) {
  return sender({{host_, port}}, settings, std::move(key));
}

Node& Rig::sender(std::vector<link::Address> addresses, const link::Settings& settings, link::Key key) {
  Node& node = nodes_.emplace_back();
  node.endpoint = must(create_endpoint(settings, link::Role::sending, {std::move(key)}));
  node.dialer = node.endpoint->dial(std::move(addresses), node);
  node.dialer->connect();
  return node;
}

Node& Rig::linked_sender(Node& to, const link::Settings& settings, link::Key key) {
  const size_t before = to.ends.size();
  Node& node = sender(to.listener->port(), settings, std::move(key));
  run_until([&] { return !node.ends.empty() && to.ends.size() > before && to.end().link->credits() > 0; });
  if (workers_ == 1) return node;
  const auto window_of = [&](const Node& end, link::Role role) {
    const link::Layout layout(end.endpoint->settings(), role);
    return workers_ * link::window_of_strand(layout.window, layout.link_buffers, workers_);
  };
  run_until([&] {
    return node.end().link->credits() == window_of(to, link::Role::receiving) &&
           to.end().link->credits() == window_of(node, link::Role::sending);
  });
  return node;
}

void Rig::run_until(const std::function<bool()>& done) {
  const Instant deadline = loop_->now() + 120s;
  while (!done()) {
    if (loop_->now() < deadline) {
      loop_->run_once(10ms);
      continue;
    }
    std::string causes;
    for (const Node& node : nodes_) {
      if (!node.failures.empty()) causes += "; " + node.failures.back().message;
      if (!node.ends.empty() && node.end().cause) causes += "; " + node.end().cause->message;
    }
    throw std::runtime_error("gave up waiting" + causes);
  }
}

void Rig::run_for(Duration duration) {
  const Instant end = loop_->now() + duration;
  run_until([&] { return loop_->now() >= end; });
}

void Rig::stream(Node& from, End& from_end, End& to_end, size_t count) {
  const size_t most = from_end.link->max_payload_bytes();
  const std::string data = noise(most + count);
  const auto payload = [&](size_t i) {
    return std::string_view(data).substr(i, i % 3 == 0 ? most : i % 3 == 1 ? 0 : i * 7919 % most);
  };
  size_t sent = 0;
  size_t arrived = 0;
  to_end.consume = [&](const link::Message& message) {
    EXPECT_EQ(message.commands, std::to_string(arrived));
    EXPECT_TRUE(payload_of(message) == payload(arrived)) << "message " << arrived;
    ++arrived;
  };
  run_until([&] {
    for (; sent < count && from_end.link->credits() > 0 && from.endpoint->send_pool().available() > 0;
         ++sent) {
      from_end.link->send(from.message(std::to_string(sent), payload(sent)));
    }
    return arrived == count || to_end.cause;
  });
  to_end.consume = {};
  EXPECT_EQ(arrived, count) << to_end.cause->message;
}

}  // namespace penstock::testing
