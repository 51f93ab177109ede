// What every transport must do, over one connection and striped over two workers.

#include <algorithm>
#include <bit>

#include "rig.h"

namespace penstock::testing {
namespace {

namespace closed = link::closed;

class AnyLink : public Rig, public ::testing::WithParamInterface<std::pair<Wire, size_t>> {
 protected:
  AnyLink() : Rig(GetParam().first) { workers_ = GetParam().second; }
};

TEST_P(AnyLink, DescribesItself) {
  Node& to = receiver(test_settings(), {{"theirs", test_key().secret}});
  Node& from = linked_sender(to);
  const auto transport = wire_ == Wire::memory ? link::Transport::memory
                         : wire_ == Wire::tcp  ? link::Transport::tcp
                                               : link::Transport::rdma;
  EXPECT_EQ(from.end().link->transport(), transport);
  EXPECT_EQ(to.end().link->transport(), transport);
  EXPECT_EQ(from.end().link->peer_address(), to_string(link::Address{host_, to.listener->port()}));
  EXPECT_EQ(code_of(link::parse_address(to.end().link->peer_address())), 0);
  EXPECT_EQ(from.end().link->key_name(), "default");
  EXPECT_EQ(to.end().link->key_name(), "theirs");
  EXPECT_EQ(from.dialer->fallback_reason(), "");
  EXPECT_EQ(to.listener->rdma_problem(), "");
}

TEST_P(AnyLink, KeepsOrderAndContentBothWays) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  stream(from, from.end(), to.end(), 200);
  stream(to, to.end(), from.end(), 50);
}

TEST_P(AnyLink, CarriesSizesAtEveryLimitPlainAndEncrypted) {
  link::Settings settings = test_settings();
  settings.buffer_bytes = link::kMaxPayloadBytes;
  Node& to = receiver(settings);
  const std::string data = noise(link::kMaxPayloadBytes);
  for (const bool encrypt : {false, true}) {
    settings.encrypt = encrypt;
    Node& from = linked_sender(to, settings);
    for (const size_t payload_bytes : {0, 1, 34, 35, 36, 16383, 16384, 16385, 1 << 20}) {
      for (const size_t command_bytes : {size_t{0}, link::kMaxCommandBytes}) {
        run_until([&] { return from.end().link->credits() > 0; });
        from.send(data.substr(7, command_bytes), data.substr(0, payload_bytes));
        run_until([&] { return !to.end().inbox.empty(); });
        const link::Message& message = to.end().inbox.front();
        EXPECT_TRUE(message.commands == data.substr(7, command_bytes));
        EXPECT_TRUE(payload_of(message) == data.substr(0, payload_bytes)) << payload_bytes;
        EXPECT_EQ(reinterpret_cast<uintptr_t>(message.buffer.payload().data()) % 4096, 0U);
        EXPECT_EQ(&message.buffer.pool(), &to.endpoint->receive_pool());
        to.end().inbox.clear();
      }
    }
  }
}

TEST_P(AnyLink, SendsAWindowOfLargeCommandsWithThePoolEmpty) {
  link::Settings settings = test_settings();
  settings.window = 100;
  settings.links = 1;
  Node& to = receiver(settings);
  Node& from = linked_sender(to);
  std::vector<Buffer> taken;
  while (Buffer buffer = from.endpoint->send_pool().try_acquire()) taken.push_back(std::move(buffer));
  const std::string data = noise(link::kMaxCommandBytes);
  const auto commands = [&](size_t i) { return data.substr(i, i < 80 ? i : 60000 - i * i); };
  for (size_t i = 0; i < 100; ++i) from.send(commands(i));
  run_until([&] { return to.end().inbox.size() == 100; });
  for (size_t i = 0; i < 100; ++i) EXPECT_TRUE(to.end().inbox[i].commands == commands(i)) << i;
}

TEST_P(AnyLink, ReturnsACreditOnlyWhenItsBufferIsDropped) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  ASSERT_EQ(from.end().link->credits(), 4U);
  for (int i = 0; i < 4; ++i) from.send("", "data");
  run_until([&] { return to.end().inbox.size() == 4; });
  run_for(120ms);
  EXPECT_EQ(from.end().link->credits(), 0U);
  const size_t calls = from.end().credit_calls;
  to.end().inbox.pop_back();
  run_until([&] { return from.end().credit_calls > calls; });
  EXPECT_EQ(from.end().link->credits(), 1U);
  to.end().inbox.clear();
  run_until([&] { return from.end().link->credits() == 4; });
}

TEST_P(AnyLink, OutlastsItsSilenceDeadlineWhileBothEndsHoldEveryBuffer) {
  link::Settings settings = test_settings();
  // On RDMA the silence must outlast a retransmission.
  settings.timeouts.heartbeat = wire_ == Wire::rdma ? 150ms : 10ms;
  settings.timeouts.silence = 20 * settings.timeouts.heartbeat;
  Node& to = receiver(settings);
  Node& from = linked_sender(to, settings);
  for (Node* const node : {&from, &to}) {
    while (node->end().link->credits() > 0) node->send("held");
  }
  run_until([&] { return to.end().inbox.size() == 4 || to.end().cause; });
  run_for(3 * settings.timeouts.silence);
  EXPECT_FALSE(from.end().cause);
  EXPECT_FALSE(to.end().cause);
  EXPECT_EQ(to.end().inbox.size(), 4U);
  to.end().inbox.clear();
  stream(from, from.end(), to.end(), 10);
}

TEST_P(AnyLink, SleepsWhileIdle) {
  link::Settings settings = test_settings();
  settings.timeouts.heartbeat = 10s;
  Node& to = receiver(settings);
  Node& from = linked_sender(to, settings);
  stream(from, from.end(), to.end(), 10);
  size_t turns = 0;
  for (const Instant end = loop_->now() + 200ms; loop_->now() < end; ++turns) loop_->run_once(50ms);
  EXPECT_LT(turns, 30U);
}

TEST_P(AnyLink, GivesUpOnAStoppedPeer) {
  link::Settings impatient = test_settings();
  impatient.timeouts.silence = 20 * impatient.timeouts.heartbeat;
  Node& to = receiver(impatient);
  // The sender has a loop of its own, which then stops while its connection stays up.
  const std::unique_ptr<EventLoop> stopping = must(EventLoop::create());
  Node from;
  from.endpoint = must(create_endpoint(test_settings(), link::Role::sending, {test_key()}, stopping.get()));
  from.dialer = from.endpoint->dial({{host_, to.listener->port()}}, from);
  from.dialer->connect();
  run_until([&] {
    stopping->run_once(0ms);
    return !from.ends.empty();
  });
  network_.faults().stalled = true;
  run_until([&] { return to.end().cause && to.pools_full(); });
  EXPECT_EQ(to.end().cause->code, closed::kSilent);
}

TEST_P(AnyLink, SaysGoodbyeBehindItsMessagesEvenIfDestroyedAtOnce) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  for (int i = 0; i < 4; ++i) from.send("last", noise(16 * kKiB));
  from.end().link->close();
  EXPECT_EQ(from.end().link->credits(), 0U);
  from.ends.clear();
  run_until([&] { return to.end().cause && from.pools_full(); });
  EXPECT_EQ(to.end().cause->code, closed::kByPeer);
  EXPECT_EQ(to.end().inbox.size(), 4U);
}

TEST_P(AnyLink, BothEndsMayCloseAtOnce) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  from.end().link->close();
  to.end().link->close();
  run_until([&] { return to.pools_full() && from.pools_full(); });
  EXPECT_FALSE(from.end().cause);
  EXPECT_FALSE(to.end().cause);
}

TEST_P(AnyLink, KeepsEarlyMessagesAndTheEndUntilStarted) {
  Node& to = receiver();
  to.starts_links = false;
  Node& from = linked_sender(to);
  from.send("early");
  from.end().link->close();
  run_until([&] { return from.pools_full(); });
  to.end().link->start(to.end());
  EXPECT_EQ(to.end().received, 0U);
  run_until([&] { return to.end().cause.has_value(); });
  ASSERT_EQ(to.end().inbox.size(), 1U);
  EXPECT_EQ(to.end().inbox[0].commands, "early");
}

TEST_P(AnyLink, MayBeDestroyedByItsHandlerAndOutlivedByItsBuffers) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  to.end().consume = [&](link::Message message) {
    to.end().inbox.push_back(std::move(message));
    to.end().link.reset();
  };
  for (int i = 0; i < 4; ++i) from.send("", "kept");
  const BufferPool& pool = to.endpoint->receive_pool();
  run_until([&] { return from.end().cause && pool.available() == pool.count() - 1; });
  EXPECT_EQ(to.end().received, 1U);
  EXPECT_EQ(payload_of(to.end().inbox[0]), "kept");
}

TEST_P(AnyLink, DeadPeerReturnsEveryBufferAndCostsOnlyItsOwnLink) {
  Node& to = receiver();
  Node& survivor = linked_sender(to);
  End& survivor_end = to.end();
  Node& dead = linked_sender(to);
  for (int i = 0; i < 4; ++i) to.send("unread", noise(16 * kKiB));
  dead.ends.clear();
  run_until([&] { return to.end().cause.has_value(); });
  EXPECT_NE(to.end().cause->code, closed::kByPeer);
  EXPECT_EQ(to.end().link->credits(), 0U);
  to.send("dropped", "too late");
  const BufferPool& pool = to.endpoint->receive_pool();
  run_until([&] { return pool.available() == pool.count() / 2 && dead.pools_full(); });
  EXPECT_EQ(to.endpoint->send_pool().available(), to.endpoint->send_pool().count());
  stream(survivor, survivor.end(), survivor_end, 20);
}

TEST_P(AnyLink, RefusesAWrongKeyWithoutSpendingABuffer) {
  Node& to = receiver();
  Node& from = sender(to.listener->port(), test_settings(), test_key("other"));
  run_until([&] {
    EXPECT_TRUE(to.pools_full());
    return from.failures.size() >= 2 && to.endpoint->counters().refused_peers > 0;
  });
  EXPECT_EQ(from.failures[0].code, closed::kRefused);
  EXPECT_TRUE(mentions(from.failures[0].message, "same key file"));
  EXPECT_TRUE(to.ends.empty() && from.ends.empty());
}

TEST_P(AnyLink, RotatesKeysWithoutAnOutage) {
  Node& to = receiver(test_settings(), {test_key("old")});
  Node& from = linked_sender(to, test_settings(), test_key("old"));
  End& old_end = to.end();
  to.endpoint->set_keys({test_key("old"), test_key("new")});
  stream(from, from.end(), old_end, 5);
  Node& rotated = linked_sender(to, test_settings(), test_key("new"));
  End& new_end = to.end();
  EXPECT_EQ(new_end.link->key_name(), "new");

  to.endpoint->set_keys({test_key("new")});
  run_until([&] { return old_end.cause && from.end().cause; });
  EXPECT_EQ(old_end.cause->code, closed::kRefused);
  stream(rotated, rotated.end(), new_end, 5);
  from.dialer->reconnect({});
  run_until([&] { return !from.failures.empty(); });
  from.endpoint->set_keys({test_key("new")});
  run_until([&] { return from.ends.size() == 2; });
}

TEST_P(AnyLink, ReachesAListenerThatStartsLateAndOneThatRestarts) {
  const uint16_t port = claim_port();
  Node& first = receiver(test_settings(), {test_key()}, port);
  first.listener.reset();
  Node& from = sender(port);
  run_until([&] { return from.failures.size() >= 2; });
  EXPECT_TRUE(mentions(from.failures[0].message, to_string(link::Address{host_, port})));
  first.listener = must(first.endpoint->listen({host_, port}, first));
  run_until([&] { return !from.ends.empty(); });

  first.listener.reset();
  first.ends.clear();
  run_until([&] { return from.end().cause.has_value(); });
  first.endpoint.reset();
  from.dialer->reconnect({});
  Node& second = receiver(test_settings(), {test_key()}, port);
  run_until([&] { return from.ends.size() == 2; });
  stream(from, from.end(), second.end(), 5);
  const link::Counters counters = from.endpoint->counters();
  EXPECT_EQ(counters.links, 2U);
  EXPECT_EQ(counters.reconnects, 1U);
  EXPECT_EQ(counters.dial_failures, from.failures.size());
}

TEST_P(AnyLink, AdmitsWaitingSendersInTheOrderOfArrival) {
  link::Settings settings = test_settings();
  settings.links = 1;
  Node& to = receiver(settings);
  linked_sender(to);
  std::vector<Node*> line;
  for (size_t i = 1; i <= 3; ++i) {
    line.push_back(&sender(to.listener->port()));
    run_until([&] { return to.listener->waiting() == i && to.waiting_calls == i; });
  }
  run_until([&] { return !line[2]->failures.empty(); });
  EXPECT_EQ(line[2]->failures[0].code, closed::kBusy);
  line[1]->dialer->cancel();
  run_until([&] { return to.listener->waiting() == 2; });
  for (Node* const next : {line[0], line[2]}) {
    to.end().link->close();
    run_until([&] { return !next->ends.empty(); });
    stream(*next, next->end(), to.end(), 3);
  }
  EXPECT_EQ(to.listener->waiting(), 0U);
}

TEST_P(AnyLink, ThreeReceiversWithUnevenSendersAndSettingsGetEverything) {
  size_t index = 0;
  for (const size_t senders : {4, 4, 2}) {
    link::Settings theirs = test_settings();
    theirs.links = senders;
    theirs.window = 1 + 3 * index % 7;
    theirs.buffer_bytes = 4 * kKiB << (4 - index % 3);
    theirs.encrypt = senders == 2;
    Node& to = receiver(theirs);
    std::vector<Node*> all;
    for (size_t i = 0; i < senders; ++i, ++index) {
      link::Settings ours = test_settings();
      ours.window = 1 + index;
      ours.buffer_bytes = index == 0 ? 8 * kGiB : 5000 * index;
      all.push_back(&linked_sender(to, ours));
      const size_t agreed = std::bit_floor(std::min(ours.buffer_bytes, theirs.buffer_bytes));
      EXPECT_EQ(all.back()->end().link->max_payload_bytes(), agreed);
      EXPECT_EQ(to.end().link->max_payload_bytes(), agreed);
    }
    for (size_t i = 0; i < senders; ++i) {
      stream(*all[i], all[i]->end(), *to.ends[i], 15);
      stream(to, *to.ends[i], all[i]->end(), 6);
    }
  }
}

TEST_P(AnyLink, ResetsAtEveryStepOfTheHandshakeLeakNothing) {
  const uint16_t port = claim_port();
  Node& to = receiver(test_settings(), {test_key()}, port);
  Node& from = linked_sender(to);
  const auto drain = [&] {
    from.dialer->cancel();
    from.ends.clear();
    to.ends.clear();
    return to.pools_full() && from.pools_full() && to.listener->waiting() == 0;
  };
  run_until(drain);
  const size_t descriptors = open_descriptors();

  // Each round lets the loop turn once more before the reset, until a link is made; then it starts over.
  size_t turns = 0;
  size_t completed = 0;
  for (int round = 0; round < 300; ++round) {
    from.dialer->connect();
    for (size_t turn = 0; turn < turns && from.ends.empty(); ++turn) loop_->run_once(10ms);
    completed += from.ends.size();
    turns = from.ends.empty() ? turns + round % 2 : 0;
    if (round % 2 == 0) {
      to.listener.reset();
      run_until([&] {  // The port is free once the connections on it are torn down.
        auto listener = to.endpoint->listen({host_, port}, to);
        if (listener) to.listener = std::move(*listener);
        return to.listener != nullptr;
      });
    }
    run_until(drain);
  }
  EXPECT_GT(completed, 0U);
  run_until([&] { return drain() && open_descriptors() <= descriptors; });
  Node& last = linked_sender(to);
  stream(last, last.end(), to.end(), 10);
}

std::string name_of(const ::testing::TestParamInfo<AnyLink::ParamType>& test) {
  return test.param.second == 1 ? "Plain" : "Striped";
}

auto plain_and_striped(Wire wire) {
  return ::testing::Values(std::pair(wire, size_t{1}), std::pair(wire, size_t{2}));
}

INSTANTIATE_TEST_SUITE_P(Memory, AnyLink, plain_and_striped(Wire::memory), name_of);
INSTANTIATE_TEST_SUITE_P(Tcp, AnyLink, plain_and_striped(Wire::tcp), name_of);
INSTANTIATE_TEST_SUITE_P(FakeVerbs, AnyLink, plain_and_striped(Wire::fake_verbs), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, AnyLink, plain_and_striped(Wire::rdma), name_of);

}  // namespace
}  // namespace penstock::testing
