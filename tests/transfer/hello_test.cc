// How a sender says hello to a receiver, is refused, and checks on it.

#include "rig.h"
#include "send/peer_check.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

using Hello = Rig;

TEST_F(Hello, ASenderConnectsOnceWithoutWorkAndClosesAnIdleLink) {
  sending.idle_timeout = 20ms;
  run_until([&] { return source().sender->status().transport.has_value(); });
  run_until([&] { return !source().sender->status().connected && receiver().status().senders.empty(); });
  EXPECT_EQ(source().sender->status().transport, link::Transport::memory);
  EXPECT_EQ(source().sender->status().problem, "");
  EXPECT_TRUE(done(file("f", "content")));
  EXPECT_EQ(source().sender->status().reconnects, 0);
}

TEST_F(Hello, EachRefusalHasItsCause) {
  receiving.exports.push_back({.name = "private", .path = there(), .keys = {"another"}});
  receiving.exports.push_back({.name = "unmounted", .path = scratch / "nowhere"});
  receiving.exports.push_back({.name = "bare", .path = there(), .mount_point = true});
  receiving.exports.push_back({.name = "mounted", .path = "/proc", .mount_point = true});
  const auto refusal = [&](const std::string& export_name, const link::Key& key) {
    sending.export_name = export_name;
    sending.keys = {key};
    Source& one = add_source('a');
    run_until([&] { return one.outbox.peer == spool::PeerState::refusing; });
    EXPECT_EQ(one.sender->status().problem, one.outbox.peer_cause);
    EXPECT_FALSE(one.sender->status().transport);
    one.sender.reset();
    return one.outbox.refusal;
  };
  EXPECT_TRUE(mentions(refusal("dada", test_key()), "no export \"dada\""));
  EXPECT_TRUE(mentions(refusal("private", test_key()), "does not take the key \"default\""));
  EXPECT_TRUE(mentions(refusal("unmounted", test_key()), scratch / "nowhere"));
  EXPECT_TRUE(mentions(refusal("bare", test_key()), "nothing is mounted"));
  EXPECT_TRUE(mentions(refusal("data", test_key("wrong")), "key"));
  run_until([&] { return receiver().status().exports[4].free_bytes.has_value(); });
  run_until([&] { return !receiver().status().exports[2].problem.empty(); });
  run_until([&] { return receiver().status().exports[0].free_bytes > 0; });
}

TEST_F(Hello, ARefusalEndsWhenItsCauseDoes) {
  export_options().path = scratch / "later";
  const spool::Id id = start(file("f", "content"));
  run_until([&] { return outbox().peer == spool::PeerState::refusing; });
  must(make_directories(scratch / "later", 0755));
  EXPECT_EQ(await(id).kind, Kind::done);
  EXPECT_EQ(source().sender->status().problem, "");
}

TEST_F(Hello, RetryEndsABackoffAndIsReported) {
  sending.link.timeouts.first_backoff = sending.link.timeouts.longest_backoff = 1h;
  network.faults().unreachable = true;
  run_until([&] { return outbox().peer_reports > 0; });
  const size_t reports = outbox().peer_reports;
  ++outbox().retry_count;
  outbox().notify();
  run_until([&] { return outbox().peer_reports > reports; });
  EXPECT_EQ(outbox().peer, spool::PeerState::absent);
  EXPECT_NE(outbox().peer_cause, "");
}

TEST_F(Hello, ASenderThatEndsInterruptsWhatIsOut) {
  const Work work = file("f", noise(16 * kMiB));
  start(work);
  run_until([&] { return source().sent_bytes() > 0; });
  source().sender.reset();
  EXPECT_EQ(outbox().outcomes.at(work.operation.id).kind, Kind::interrupted);
}

/// The daemons' way to run both ends: on threads of their own, over TCP.
TEST_F(Hello, ACheckReportsOnARunningReceiver) {
  receiving.listen.port = 0;
  receiving.keys = sending.keys;
  receiving.link.transport = sending.link.transport = link::TransportChoice::tcp;
  const std::unique_ptr<receive::Receiver> running = must(receive::Receiver::start(receiving));
  sending.peers[0].port = running->port();
  const send::PeerReport report = must(send::check_peer(sending, sending.peers[0], 120s));
  EXPECT_EQ(report.transport, link::Transport::tcp);
  EXPECT_GT(report.free_bytes, 0);
  sending.export_name = "dada";
  EXPECT_EQ(code_of(send::check_peer(sending, sending.peers[0], 120s)), ENXIO);
  sending.keys = {test_key("wrong")};
  EXPECT_EQ(code_of(send::check_peer(sending, sending.peers[0], 120s)), link::closed::kRefused);
}

}  // namespace
}  // namespace penstock::testing
