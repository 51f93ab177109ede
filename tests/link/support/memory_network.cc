#include "link_support/memory_network.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <random>

#include "link/context.h"

namespace penstock::testing {
namespace {

/// How often a stalled channel looks whether the network is back.
constexpr Duration kStallPoll = std::chrono::milliseconds(10);
/// A control frame is one TLS record with an envelope, and anything longer is a message.
constexpr size_t kControlRecordBytes = link::Envelope::kBytes + 22;

class MemoryChannel;

}  // namespace

struct MemoryNetwork::State {
  struct Listener {
    EventLoop& loop;
    link::Acceptor::Callbacks callbacks;
  };

  EventLoop* default_loop = nullptr;
  std::mt19937_64 random;
  Faults faults;
  std::optional<size_t> cut_after;
  size_t messages = 0;
  uint16_t next_port = 40000;
  std::vector<MemoryChannel*> channels;
  std::map<uint16_t, Listener> listeners;
};

namespace {

using State = MemoryNetwork::State;

/// As strict as an adapter: a frame that finds no room ends the connection, and the sender's buffer stays
/// taken until its frame has arrived.
class MemoryChannel final : public link::Channel {
 public:
  MemoryChannel(State& state, EventLoop& loop, uint16_t peer_port)
      : state_(state), peer_port_(peer_port), timer_(loop, [this] { advance(); }) {
    state_.channels.push_back(this);
  }

  ~MemoryChannel() override {
    std::erase(state_.channels, this);
    if (peer_ != nullptr) peer_->break_off();
  }

  void dial() {
    dialing_ = true;
    schedule();
  }

  void cut() {
    if (peer_ != nullptr) peer_->break_off();
    break_off();
  }

  // The network has one thread, so its endpoints have no workers.
  void leave_loop() override { CHECK(false); }
  void join_loop(EventLoop& /*loop*/) override { CHECK(false); }
  void expect_handshake() override { expecting_ = true; }
  void open() override { CHECK(!expecting_); }
  void post(Buffer buffer) override { posted_.push_back(std::move(buffer)); }
  void send(link::OutgoingFrame frame) override {
    unsent_.push_back(std::move(frame));
    schedule();
  }
  link::Transport transport() const override { return link::Transport::memory; }
  std::string peer_address() const override { return fmt::format("127.0.0.1:{}", peer_port_); }

 private:
  void break_off() {
    peer_ = nullptr;
    broken_ = true;
    schedule();
  }

  void schedule() {
    if (timer_.running()) return;
    const auto longest = static_cast<uint64_t>(state_.faults.longest_delay.count());
    timer_.start(Duration(state_.random() % (longest + 1)));
  }

  void advance() {
    if (state_.faults.stalled) {
      timer_.start(kStallPoll);
    } else if (broken_) {
      fail_with({ECONNRESET, "the connection was cut"});
    } else if (std::exchange(dialing_, false)) {
      connect();
    } else if (!unsent_.empty()) {
      const link::OutgoingFrame frame = std::move(unsent_.front());
      unsent_.pop_front();
      if (survives(frame)) {
        peer_->arrive(frame);
      } else {
        cut();
      }
      if (!unsent_.empty()) schedule();
    }
  }

  void connect() {
    const auto redirect = state_.faults.redirected.find(peer_port_);
    const auto listener =
        state_.listeners.find(redirect == state_.faults.redirected.end() ? peer_port_ : redirect->second);
    if (state_.faults.unreachable || listener == state_.listeners.end()) {
      fail_with({ECONNREFUSED, "nobody listens there"});
      return;
    }
    auto accepted = std::make_unique<MemoryChannel>(state_, listener->second.loop, state_.next_port++);
    peer_ = accepted.get();
    peer_->peer_ = this;
    listener->second.callbacks.accepted(std::move(accepted));
    handler().on_connected();
  }

  bool survives(const link::OutgoingFrame& frame) {
    if (frame.kind != link::FrameKind::session ||
        (frame.payload_bytes == 0 && frame.records.size() == kControlRecordBytes)) {
      return true;
    }
    if (state_.cut_after && (*state_.cut_after)-- == 0) {
      state_.cut_after.reset();
      return false;
    }
    if (std::bernoulli_distribution(state_.faults.cut_chance)(state_.random)) return false;
    ++state_.messages;
    return true;
  }

  void arrive(const link::OutgoingFrame& frame) {
    if (failed()) return;
    std::array<std::byte, link::kMaxHandshakeBytes> small;
    MutableBytes room = small;
    Buffer buffer;
    if (!std::exchange(expecting_, false)) {
      CHECK(!posted_.empty());
      buffer = std::move(posted_.front());
      posted_.pop_front();
      room = link::frame_space(buffer);
    }
    CHECK(frame.head().frame_bytes() <= room.size());
    room = room.first(frame.head().frame_bytes());
    std::ranges::copy(encode(frame.head()), room.begin());
    std::ranges::copy(bytes_of(frame.records), room.last(frame.records.size()).begin());
    if (frame.payload_bytes > 0) {
      const MutableBytes payload = room.subspan(link::kHeadBytes, frame.payload_bytes);
      std::ranges::copy(frame.buffer.payload().first(payload.size()), payload.begin());
      if (state_.faults.on_payload) state_.faults.on_payload(payload);
    }
    if (auto parsed = link::parse_frame(room, std::move(buffer))) {
      handler().on_frame(std::move(*parsed));
    } else {
      fail_with(std::move(parsed.error()));
    }
  }

  State& state_;
  const uint16_t peer_port_;
  MemoryChannel* peer_ = nullptr;
  bool dialing_ = false;
  bool broken_ = false;
  bool expecting_ = true;
  std::deque<link::OutgoingFrame> unsent_;
  std::deque<Buffer> posted_;
  Timer timer_;
};

class MemoryAcceptor final : public link::Acceptor {
 public:
  MemoryAcceptor(State& state, uint16_t port) : state_(state), port_(port) {}
  ~MemoryAcceptor() override { state_.listeners.erase(port_); }
  uint16_t port() const override { return port_; }

 private:
  State& state_;
  const uint16_t port_;
};

class MemoryCarrier final : public link::Carrier {
 public:
  MemoryCarrier(State& state, EventLoop& loop) : state_(state), loop_(loop) {}

  Result<std::unique_ptr<link::Channel>> connect(const link::SocketAddress& peer) override {
    auto channel = std::make_unique<MemoryChannel>(state_, loop_, peer.port());
    channel->dial();
    return channel;
  }

  Result<std::unique_ptr<link::Acceptor>> listen(const link::SocketAddress& address,
                                                 link::Acceptor::Callbacks callbacks) override {
    uint16_t port = address.port();
    if (port == 0) port = state_.next_port++;
    if (!state_.listeners.emplace(port, State::Listener{loop_, std::move(callbacks)}).second) {
      return fail(EADDRINUSE, "port {} is in use", port);
    }
    return std::make_unique<MemoryAcceptor>(state_, port);
  }

 private:
  State& state_;
  EventLoop& loop_;
};

}  // namespace

link::Key test_key(const std::string& name) {
  std::string secret = name;
  secret.resize(link::kKeyBytes, '.');
  return {name, secret};
}

MemoryNetwork::MemoryNetwork(EventLoop& loop, uint64_t seed)
    : state_(new State{.default_loop = &loop, .random = std::mt19937_64(seed)}) {}

MemoryNetwork::MemoryNetwork(uint64_t seed) : state_(new State{.random = std::mt19937_64(seed)}) {}

MemoryNetwork::~MemoryNetwork() { CHECK(state_->channels.empty()); }

Result<std::unique_ptr<link::Endpoint>> MemoryNetwork::create_endpoint(const link::Settings& settings,
                                                                       link::Role role,
                                                                       std::vector<link::Key> keys) {
  CHECK(state_->default_loop != nullptr);
  return create_endpoint(*state_->default_loop, settings, role, std::move(keys));
}

Result<std::unique_ptr<link::Endpoint>> MemoryNetwork::create_endpoint(EventLoop& loop,
                                                                       const link::Settings& settings,
                                                                       link::Role role,
                                                                       std::vector<link::Key> keys) {
  link::Settings on_one_thread = settings;
  on_one_thread.strands = std::max(settings.strands, std::exchange(on_one_thread.workers, 1));
  return link::assemble_endpoint(loop, on_one_thread, role, std::move(keys), [&](link::Context&) {
    return link::Carriers{.required = std::make_unique<MemoryCarrier>(*state_, loop)};
  });
}

MemoryNetwork::Faults& MemoryNetwork::faults() { return state_->faults; }

void MemoryNetwork::cut() {
  for (MemoryChannel* const channel : state_->channels) channel->cut();
}

void MemoryNetwork::cut_after(size_t messages) { state_->cut_after = messages; }

size_t MemoryNetwork::messages() const { return state_->messages; }

}  // namespace penstock::testing
