// The parts of the protocol that need no connection, and its behaviour on a faulty network.

#include <random>

#include "base/text.h"
#include "link/credits.h"
#include "link/tls.h"
#include "rig.h"
#include "support/manual_clock.h"

namespace penstock::testing {
namespace {

using link::Envelope;
using link::Terms;

TEST(LinkFormat, Version1IsFrozen) {
  const link::Head head{link::FrameKind::session, 0x100000, 0x123};
  const Terms terms{Terms::Step::admitted, true, 0x1000, 256, 3};
  const Envelope envelope{Envelope::Type::message, 1, 2, 0x100000, 0x10000};
  EXPECT_EQ(to_hex(text_of(encode(head))), "504e534b010003000000100023010000");
  EXPECT_EQ(to_hex(text_of(encode(terms))), "010003010010000000010300");
  EXPECT_EQ(to_hex(text_of(encode(envelope))), "01010002000000100000000100");
  EXPECT_EQ(must(link::decode_head(encode(head))), head);
  EXPECT_EQ(must(link::decode_terms(encode(terms))), terms);
  EXPECT_EQ(must(link::decode_envelope(encode(envelope))), envelope);
}

TEST(LinkFormat, EveryLimitIsChecked) {
  using enum link::FrameKind;
  for (const link::Head& head : std::initializer_list<link::Head>{{session, link::kMaxPayloadBytes + 1, 1},
                                                                  {session, 0, link::kMaxRecordBytes + 1},
                                                                  {session, ~0U, ~0U},
                                                                  {session, 0, 0},
                                                                  {handshake, 1, 1},
                                                                  {handshake, 0, link::kMaxHandshakeBytes},
                                                                  {link::FrameKind{4}, 0, 1}}) {
    EXPECT_EQ(code_of(link::decode_head(encode(head))), EPROTO);
  }
  const auto request = Terms::Step::request;
  for (const Terms& terms : std::initializer_list<Terms>{{request, false, 2048, 1, 3},
                                                         {request, false, 5000, 1, 3},
                                                         {request, false, 2 << 20, 1, 3},
                                                         {request, false, 4096, 0, 3},
                                                         {request, false, 4096, 257, 3},
                                                         {request, false, 4096, 1, 2},
                                                         {Terms::Step{0}, false, 4096, 1, 3}}) {
    EXPECT_EQ(code_of(link::decode_terms(encode(terms))), EPROTO);
  }
  for (const Envelope& envelope : std::initializer_list<Envelope>{
           {Envelope::Type::message, 0, 0, 0, link::kMaxCommandBytes + link::kMessageNumberBytes + 1},
           {Envelope::Type::credit, 0, 0, 1, 0},
           {Envelope::Type::goodbye, 0, 0, 0, 1},
           {Envelope::Type{9}}}) {
    EXPECT_EQ(code_of(link::decode_envelope(encode(envelope))), EPROTO);
  }
  EXPECT_EQ(code_of(link::decode_head({})), EPROTO);
}

/// One end's credits, with the frames on their way to it.
struct CreditSide {
  link::Credits credits;
  std::deque<Envelope> coming;
  size_t held = 0;
  bool heartbeat_due = false;

  bool step(CreditSide& peer) {
    const bool receives = !coming.empty();
    if (receives) {
      must(credits.receive(coming.front()));
      if (coming.front().type == Envelope::Type::message) ++held;
      coming.pop_front();
    }
    if (!credits.should_send_control(heartbeat_due)) return receives;
    heartbeat_due = false;
    peer.coming.push_back(credits.spend(Envelope::Type::credit));
    return true;
  }
};

TEST(LinkCredits, NoInterleavingOverrunsDeadlocksOrChatters) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const Terms dialer{Terms::Step::request, false, 4096, static_cast<uint16_t>(1 + seed % 4), 3};
    const Terms listener{Terms::Step::admitted, false, 4096, static_cast<uint16_t>(1 + seed % 17), 3};
    std::array<CreditSide, 2> sides{{{link::Credits(dialer, listener)}, {link::Credits(listener, dialer)}}};
    for (int i = 0; i < 300; ++i) {
      const size_t who = random() % 2;
      CreditSide& side = sides[who];
      const auto action = random() % 5;
      if (action == 0 && side.credits.messages() > 0) {
        sides[1 - who].coming.push_back(side.credits.spend(Envelope::Type::message));
      } else if (action == 1 && side.held > 0) {
        --side.held;
        side.credits.release_message();
      } else if (action == 2) {
        side.heartbeat_due = true;
      } else {
        side.step(sides[1 - who]);
      }
    }
    const auto drain = [&] {
      for (int rounds = 0; sides[0].step(sides[1]) || sides[1].step(sides[0]); ++rounds)
        ASSERT_LT(rounds, 200) << seed;
    };
    drain();
    ASSERT_FALSE(sides[0].heartbeat_due || sides[1].heartbeat_due) << seed;
    for (CreditSide& side : sides) {
      for (; side.held > 0; --side.held) side.credits.release_message();
    }
    drain();
    ASSERT_GT(2 * sides[0].credits.messages(), listener.window) << seed;
    ASSERT_GT(2 * sides[1].credits.messages(), dialer.window) << seed;
  }
}

TEST(LinkTls, RenewsItsKeysInMidStream) {
  const link::TlsContext context = must(link::create_tls_context());
  const auto client = must(link::Tls::create(context, link::Tls::Side::client, {test_key()}, 3));
  const auto server = must(link::Tls::create(context, link::Tls::Side::server, {test_key()}));
  std::string flight;
  for (link::Tls* const turn : {client.get(), server.get(), client.get(), server.get()}) {
    turn->set_input(bytes_of(flight));
    must(turn->handshake());
    flight = turn->take_output();
  }
  const std::string plain = noise(200'000);
  std::string data = plain;
  const MutableBytes bytes = std::as_writable_bytes(std::span(data));
  must(client->write_in_place(bytes));
  const std::string rest = client->take_output();
  EXPECT_GT(rest.size(), 13U * 22) << "13 records, and key updates among them";
  server->set_input(bytes, bytes_of(rest));
  must(server->read(bytes));
  EXPECT_TRUE(data == plain && server->drained());
}

class FaultyNetwork : public Rig {
 protected:
  FaultyNetwork() : Rig(Wire::memory) {}
};

TEST_F(FaultyNetwork, PayloadIsHiddenAndGuardedOnlyIfAnEndAsksForEncryption) {
  const std::string secret = noise(8 * kKiB);
  bool seen = false;
  network_.faults().on_payload = [&](MutableBytes payload) {
    seen = text_of(payload).find(secret.substr(4000, 16)) != std::string_view::npos;
    payload[100] ^= std::byte{1};
  };
  for (const int asks : {0, 1, 2}) {
    link::Settings theirs = test_settings();
    link::Settings ours = test_settings();
    theirs.encrypt = asks == 1;
    ours.encrypt = asks == 2;
    Node& to = receiver(theirs);
    linked_sender(to, ours).send("", secret);
    run_until([&] { return to.end().received > 0 || to.end().cause; });
    EXPECT_EQ(seen, asks == 0);
    EXPECT_EQ(to.end().received, asks == 0 ? 1U : 0U);
    EXPECT_EQ(to.end().cause.value_or(Error{0}).code, asks == 0 ? 0 : EBADMSG);
  }
}

TEST_F(FaultyNetwork, ACutDeliversExactlyTheMessagesBeforeIt) {
  network_.faults().longest_delay = 1ms;
  Node& to = receiver();
  Node& from = linked_sender(to);
  network_.cut_after(2);
  for (const char* const text : {"a", "b", "c", "d"}) from.send(text);
  run_until([&] { return to.end().cause && from.end().cause; });
  ASSERT_EQ(to.end().inbox.size(), 2U);
  EXPECT_EQ(to.end().inbox[1].commands, "b");
  EXPECT_EQ(network_.messages(), 2U);
}

TEST_F(FaultyNetwork, AGoodbyeThatCannotArriveEndsAtItsDeadline) {
  link::Settings settings = test_settings();
  settings.timeouts.silence = 6 * settings.timeouts.heartbeat;
  Node& from = linked_sender(receiver(), settings);
  network_.faults().stalled = true;
  from.send("stuck", "payload");
  from.end().link->close();
  from.ends.clear();
  EXPECT_FALSE(from.pools_full());
  run_until([&] { return from.pools_full(); });
}

TEST_F(FaultyNetwork, AKeyReplacedAtAnyStepOfADialIsNeverReportedAsRefused) {
  Node& to = receiver();
  for (size_t turns = 0;; ++turns) {
    Node& from = sender(to.listener->port(), test_settings(), test_key("old"));
    for (size_t turn = 0; turn < turns; ++turn) loop_->run_once(10ms);
    if (!from.failures.empty()) break;
    from.endpoint->set_keys({test_key()});
    run_until([&] { return !from.ends.empty(); });
    EXPECT_TRUE(from.failures.empty()) << "after " << turns << " turns";
    from.end().link->close();
    run_until([&] { return to.pools_full(); });
  }
}

TEST(MemoryNetwork, ASeedReproducesARun) {
  const auto run = [](uint64_t seed) {
    ManualClock clock;
    const auto loop = must(EventLoop::create(clock));
    MemoryNetwork network(*loop, seed);
    network.faults() = {.longest_delay = 3ms, .cut_chance = 0.05};
    Node to{};
    Node from{};
    to.endpoint = must(network.create_endpoint(test_settings(), link::Role::receiving));
    to.listener = must(to.endpoint->listen({"127.0.0.1"}, to));
    from.endpoint = must(network.create_endpoint(test_settings(), link::Role::sending));
    from.dialer = from.endpoint->dial({{"127.0.0.1"}}, from);
    std::vector<size_t> trace;
    for (int step = 0; step < 500; ++step, clock.advance(1ms)) {
      if (from.ends.empty() || from.end().cause) from.dialer->connect();
      if (!from.ends.empty() && from.end().link->credits() > 0) from.send("x");
      loop->run_once(0s);
      for (const auto& end : to.ends) end->inbox.clear();
      trace.push_back(network.messages());
    }
    return trace;
  };
  EXPECT_GT(run(7).back(), 20U);
  EXPECT_EQ(run(7), run(7));
  EXPECT_NE(run(7), run(8));
}

}  // namespace
}  // namespace penstock::testing
