// Peers that break the rules, played over a plain socket, and what is peculiar to TCP.

#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "link/frame.h"
#include "link/socket_address.h"
#include "link/tls.h"
#include "rig.h"

namespace penstock::testing {
namespace {

std::string frame_of(link::FrameKind kind, std::string_view payload, std::string_view records) {
  const link::Head head{kind, static_cast<uint32_t>(payload.size()), static_cast<uint32_t>(records.size())};
  return std::string(text_of(encode(head))).append(payload).append(records);
}

class TcpPeer : public Rig {
 protected:
  TcpPeer() : Rig(Wire::tcp) {}

  Fd connect(const Node& to) const {
    const link::SocketAddress address = must(link::resolve({host_, to.listener->port()})).front();
    Fd socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    CHECK(::connect(socket.get(), address.get(), address.size()) == 0);
    return socket;
  }

  static void write(const Fd& socket, std::string_view bytes) {
    ASSERT_EQ(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }

  /// Fewer bytes if the listener hangs up first.
  std::string read(const Fd& socket, size_t count) {
    std::string bytes(count, '\0');
    size_t filled = 0;
    run_until([&] {
      const ssize_t got = ::recv(socket.get(), bytes.data() + filled, count - filled, MSG_DONTWAIT);
      if (got <= 0) return got == 0 || errno != EAGAIN;
      filled += got;
      return filled == count;
    });
    return bytes.substr(0, filled);
  }

  std::string read_records(const Fd& socket) {
    return read(socket, must(link::decode_head(bytes_of(read(socket, link::kHeadBytes)))).record_bytes);
  }

  /// Does an honest handshake, and leaves tls_ ready for session frames.
  Fd authenticate(Node& to, bool encrypt = false) {
    Fd socket = connect(to);
    tls_ = must(link::Tls::create(context_, link::Tls::Side::client, {test_key()}));
    must(tls_->handshake());
    opening_ = frame_of(link::FrameKind::handshake, {}, tls_->take_output());
    write(socket, opening_);
    const std::string hello = read_records(socket);
    tls_->set_input(bytes_of(hello));
    EXPECT_TRUE(must(tls_->handshake()));
    must(tls_->write(encode(link::Terms{link::Terms::Step::request, encrypt, 4096, 4, 3})));
    const std::string request = frame_of(link::FrameKind::handshake, {}, tls_->take_output());
    write(socket, request);
    opening_ += request;
    read_records(socket);
    return socket;
  }

  std::string records_of(const link::Envelope& envelope, std::string_view rest = {}) {
    must(tls_->write(bytes_of(std::string(text_of(encode(envelope))).append(rest))));
    return tls_->take_output();
  }

  std::string message(std::string_view payload) {
    const auto bytes = static_cast<uint32_t>(payload.size());
    return frame_of(link::FrameKind::session, payload,
                    records_of({link::Envelope::Type::message, 0, 0, bytes, 2}, "hi"));
  }

  std::string cause_of(Node& to) {
    run_until([&] { return to.end().cause.has_value(); });
    return to.end().cause->message;
  }

  link::TlsContext context_ = must(link::create_tls_context());
  std::unique_ptr<link::Tls> tls_;
  std::string opening_;  ///< All that the latest handshake sent.
};

TEST_F(TcpPeer, RubbishAndOversizedFramesAreRefusedFromTheirHead) {
  Node& to = receiver();
  const auto head = [](link::Head fields) { return std::string(text_of(encode(fields))); };
  for (const std::string& bytes :
       {std::string("GET / HTTP/1.1\r\n\r\n"), head({link::FrameKind::handshake, 0, 1 << 30}),
        head({link::FrameKind::session, 1 << 20, 100}), frame_of(link::FrameKind::refusal, {}, "x")}) {
    const Fd socket = connect(to);
    write(socket, bytes);
    EXPECT_EQ(read(socket, 1), "");
  }
  EXPECT_EQ(to.endpoint->counters().refused_peers, 4U);
  EXPECT_TRUE(to.ends.empty() && to.pools_full());
}

TEST_F(TcpPeer, ANewerVersionIsToldOurs) {
  const Fd socket = connect(receiver());
  std::string frame = frame_of(link::FrameKind::handshake, {}, "from the future");
  frame[4] = 2;
  EXPECT_TRUE(mentions(link::decode_head(bytes_of(frame)).error().message, "version 2"));
  write(socket, frame);
  EXPECT_EQ(read_records(socket), std::string(1, static_cast<char>(link::Refusal::version)));
}

TEST_F(TcpPeer, ASilentOrTricklingPeerIsDroppedAtTheDeadline) {
  link::Settings settings = test_settings();
  settings.timeouts.handshake = 100ms;
  Node& to = receiver(settings);
  const Fd silent = connect(to);
  const Fd trickling = connect(to);
  write(trickling, frame_of(link::FrameKind::handshake, {}, noise(4000)).substr(0, link::kHeadBytes));
  run_until([&] {
    ::send(trickling.get(), "x", 1, MSG_NOSIGNAL);
    std::this_thread::sleep_for(1ms);
    return to.endpoint->counters().refused_peers == 2;
  });
  EXPECT_EQ(read(silent, 1), "");
  EXPECT_EQ(read(trickling, 1), "");
}

TEST_F(TcpPeer, AFloodOfSilentPeersHoldsNoBufferAndKeepsNobodyOut) {
  Node& to = receiver();
  std::vector<Fd> flood;
  ::testing::internal::CaptureStderr();
  while (flood.size() < 300) {
    flood.push_back(connect(to));
    loop_->run_once(0s);
  }
  run_until([&] { return to.endpoint->counters().refused_peers == 300 - 128; });
  EXPECT_LE(std::ranges::count(::testing::internal::GetCapturedStderr(), '\n'), 3);
  EXPECT_TRUE(to.pools_full());
  Node& from = linked_sender(to);
  stream(from, from.end(), to.end(), 5);
}

TEST_F(TcpPeer, ARecordedHandshakeOpensNothing) {
  Node& to = receiver();
  const Fd honest = authenticate(to);
  const Fd replaying = connect(to);
  write(replaying, opening_);
  read_records(replaying);
  EXPECT_EQ(read_records(replaying), std::string(1, static_cast<char>(link::Refusal::key)));
  EXPECT_EQ(to.ends.size(), 1U);
}

TEST_F(TcpPeer, FramesMayArriveInAnyPieces) {
  Node& to = receiver();
  const Fd socket = authenticate(to);
  std::string bytes = message("first");
  bytes += message("");
  bytes += message("third");
  for (const char& byte : bytes) {
    write(socket, {&byte, 1});
    loop_->run_once(0s);
  }
  run_until([&] { return to.end().inbox.size() == 3; });
  EXPECT_EQ(payload_of(to.end().inbox[2]), "third");
}

TEST_F(TcpPeer, EveryBrokenRuleEndsTheLinkAndDeliversNothingWrong) {
  using Type = link::Envelope::Type;
  const auto session = link::FrameKind::session;
  struct Case {
    std::function<std::string()> bytes;
    const char* cause;
    size_t delivered = 0;
  };
  const auto repeated = [&](size_t count) {
    std::string all;
    while (count-- > 0) all += message("x");
    return all;
  };
  const Case cases[] = {
      {[&] { return frame_of(session, "cut", records_of({Type::message, 0, 0, 9, 0})); }, "another length"},
      {[&] { return message(noise(4097)); }, "more payload than was agreed"},
      {[&] { return frame_of(session, {}, records_of({Type::message, 0, 0, 0, 9}, "short")); }, "ends early"},
      {[&] { return frame_of(session, {}, records_of({Type::message, 0, 0, 0, 1}, "long")); },
       "beyond the end"},
      {[&] { return frame_of(session, {}, records_of({Type::credit, 5, 0})); }, "did not owe"},
      {[&] { return frame_of(link::FrameKind::handshake, {}, "again"); }, "out of turn"},
      {[&] { return repeated(5); }, "without a credit", 4},
      {[&] { return message("x").replace(30, 4, "flip"); }, "damaged or forged"},
      {[&] { return [](const std::string& once) { return once + once; }(message("x")); }, "damaged or forged",
       1},
  };
  for (const Case& broken : cases) {
    Node& to = receiver();
    const Fd socket = authenticate(to);
    write(socket, broken.bytes());
    EXPECT_TRUE(mentions(cause_of(to), broken.cause));
    EXPECT_EQ(to.end().received, broken.delivered) << broken.cause;
  }
}

TEST_F(TcpPeer, AnEncryptedPayloadCannotBePassedOffAsCommands) {
  Node& to = receiver();
  const Fd socket = authenticate(to, /*encrypt=*/true);
  // File content that looks like an envelope, and a head changed to say that there is no payload.
  const std::string bait(text_of(encode(link::Envelope{link::Envelope::Type::message})));
  write(socket, frame_of(link::FrameKind::session, {},
                         records_of({link::Envelope::Type::message, 0, 0, 13, 0}, bait)));
  EXPECT_TRUE(mentions(cause_of(to), "another length"));
  EXPECT_EQ(to.end().received, 0U);
}

TEST_F(TcpPeer, AFrameThatArrivesSlowlyIsNotSilence) {
  link::Settings settings = test_settings();
  settings.timeouts.heartbeat = 5ms;
  settings.timeouts.silence = 100ms;
  Node& to = receiver(settings);
  const Fd socket = authenticate(to);
  for (const char& byte : message("slowly")) {
    write(socket, {&byte, 1});
    run_for(5ms);
  }
  run_until([&] { return to.end().received == 1 || to.end().cause; });
  EXPECT_EQ(to.end().received, 1U);
}

TEST_F(TcpPeer, RunningOutOfDescriptorsNeitherSpinsNorStopsTheListener) {
  Node& to = receiver();
  const Fd waiting = connect(to);
  rlimit normal{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &normal), 0);
  const rlimit none{0, normal.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  size_t turns = 0;
  for (const Instant end = loop_->now() + 200ms; loop_->now() < end; ++turns) loop_->run_once(100ms);
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &normal), 0);
  EXPECT_LT(turns, 20U);
  linked_sender(to);
}

TEST_F(TcpPeer, HostNamesAndIpv6Work) {
  for (const char* const host : {"localhost", "::1"}) {
    host_ = host;
    Node& to = nodes_.emplace_back();
    to.endpoint = must(create_endpoint(test_settings(), link::Role::receiving));
    auto listener = to.endpoint->listen({host_, 0}, to);
    if (!listener && host_ == "::1") GTEST_SKIP() << listener.error().message;
    to.listener = must(std::move(listener));
    Node& from = linked_sender(to);
    stream(from, from.end(), to.end(), 3);
    from.dialer->connect();  // Destroyed while its name is being looked up.
    loop_->run_once(0s);
    from.dialer.reset();
  }
}

TEST_F(TcpPeer, APortInUseIsNamed) {
  const uint16_t port = receiver().listener->port();
  Node other;
  other.endpoint = must(create_endpoint(test_settings(), link::Role::receiving));
  const auto listener = other.endpoint->listen({host_, port}, other);
  ASSERT_EQ(code_of(listener), EADDRINUSE);
  EXPECT_TRUE(mentions(listener.error().message, std::to_string(port)));
}

}  // namespace
}  // namespace penstock::testing
