// Peers that break the protocol.

#include "base/file_hasher.h"
#include "scripted_peer.h"

namespace penstock::testing {
namespace {

TEST_F(ScriptedPeer, ANewerVersionIsRefusedUnlessItAlsoSpeaksThisOne) {
  wire::Hello hello{
      .version = 3, .oldest_version = 2, .writer_id = std::string(16, 'z'), .export_name = "data"};
  dial();
  say({hello});
  const Error refusal = hear<wire::Answer>().error;
  EXPECT_EQ(refusal.code, EPROTONOSUPPORT);
  EXPECT_TRUE(mentions(refusal.message, "Upgrade"));
  hello.oldest_version = 1;
  dial();
  say({hello});
  EXPECT_EQ(hear<wire::Welcome>().version, 1);
}

TEST_F(ScriptedPeer, AProbeDisplacesNoLinkButTheSameSpoolDoes) {
  ASSERT_TRUE(done(file("f", "content")));
  dial();
  say({wire::Hello{.writer_id = outbox().spool_id(), .export_name = "data", .probe = true}});
  EXPECT_GT(hear<wire::Welcome>().free_bytes, 0);
  ASSERT_TRUE(done(file("f", "content")));
  EXPECT_EQ(source().sender->status().link.links, 1);
  dial();
  say({wire::Hello{.writer_id = outbox().spool_id(), .export_name = "data"}});
  run_until([&] { return source().sender->status().reconnects > 0; });
}

TEST_F(ScriptedPeer, OneThatNeverSaysHelloLosesItsWindow) {
  receiving.link.links = 1;
  dial();
  run_until([&] { return receiver().status().link.links == 1; });
  EXPECT_TRUE(done(file("f", "content")));
  EXPECT_TRUE(closed);
}

TEST_F(ScriptedPeer, OneThatIgnoresTheLineIsAskedAndThenLosesItsWindow) {
  receiving.link.links = 1;
  say_hello();
  const spool::Id waiting = start(file("f", "content"));
  EXPECT_TRUE(hear<wire::Yield>().when_idle);
  EXPECT_FALSE(hear<wire::Yield>().when_idle);
  EXPECT_EQ(await(waiting).kind, Kind::done);
  EXPECT_TRUE(closed);
}

TEST_F(ScriptedPeer, AMissingBlockPublishesNothing) {
  say_hello();
  say({begin(8), wire::Data{9, 0, 4, 0}, wire::End{9, digest_of("fourmore")}}, "four");
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::mismatch);
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
}

TEST_F(ScriptedPeer, AMissingEndOfFilePublishesNothing) {
  say_hello();
  say({begin(4), wire::Data{9, 0, 4, 0}}, "four");
  run_until([&] { return !temporary().empty(); });
  say_hello();  // This is answered only when the old link's work is over.
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
}

TEST_F(ScriptedPeer, FillingAHoleInAGrowingFileCutsNothingOff) {
  say_hello();
  wire::Begin growing = begin(0);
  growing.growing = growing.resume = true;
  const std::string page = noise(4 * kKiB);
  // The first piece is unaligned, so the file grows by its writes alone; the second is written directly.
  say({growing, wire::Data{9, kGiB, 4, 0}, growing, wire::Data{9, 0, page.size(), 0}}, page);
  FileHasher whole;
  whole.write(0, bytes_of(page));
  whole.write(kGiB, bytes_of(page).first(4));
  wire::Begin sealed = begin(kGiB + 4);
  sealed.resume = true;
  say({sealed, wire::End{9, must(whole.finish(-1)).digest()}});
  for (int count = 0; count < 3; ++count) hear<wire::Inventory>();
  ASSERT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  const Fd published = must(open_path(there("f"), O_RDONLY));
  EXPECT_EQ(must(checksum_file(published.get(), kGiB + 4)).digest(), must(whole.finish(-1)).digest());
}

TEST_F(ScriptedPeer, PiecesThatOverlapOrOverrunCostTheirStream) {
  say_hello();
  wire::Begin growing = begin(0);
  growing.growing = true;
  const std::vector<std::vector<wire::Command>> scripts{
      {begin(8), wire::Data{9, 0, 4, 0}, wire::Data{9, 2, 4, 0}},
      {begin(8), wire::Data{9, 6, 4, 0}},
      {begin(8), wire::Data{9, kMaxFileBytes - 4, 4, 0}},
      {begin(8), wire::Clear{9, 0, kTiB}},
      {growing, wire::Data{9, 0, 4, 0}}};
  for (std::vector<wire::Command> script : scripts) {
    script.emplace_back(wire::End{9, digest_of("")});
    say(script, "four");
    EXPECT_EQ(hear<wire::Answer>().error.code, EPROTO);
    EXPECT_EQ(listing(), Paths{});
  }
}

TEST_F(ScriptedPeer, AbsurdCommandsCostTheLinkAndNothingElse) {
  const wire::Request packed{.id = 1, .path = "f", .size_bytes = 5, .digest = Digest()};
  const std::vector<std::string> scripts{wire::encode(begin(kMaxFileBytes + 1)),
                                         wire::encode(wire::Data{9, UINT64_MAX - 1, 4, 0}),
                                         wire::encode(wire::Data{9, 0, 4, UINT64_MAX - 1}),
                                         wire::encode(wire::Data{9, 0, 5, 0}),
                                         wire::encode(wire::Clear{9, 1, UINT64_MAX}),
                                         wire::encode(packed),
                                         wire::encode(wire::Request{.id = 1, .action = wire::Action{77}}),
                                         wire::encode(wire::Hello{}),
                                         wire::encode(wire::Answer{1, wire::AnswerKind::done}),
                                         noise(100)};
  for (const std::string& script : scripts) {
    say_hello();
    say_raw(script, "four");
    run_until([&] { return closed; });
    EXPECT_TRUE(heard.empty());
  }
  dial();
  say({begin(4)});
  run_until([&] { return closed; });
  EXPECT_EQ(listing(), Paths{});
  EXPECT_TRUE(done(file("f", "content")));
}

TEST_F(ScriptedPeer, OutstandingWorkIsBounded) {
  say_hello();
  // These take turns, and each costs the receiver far more than the peer.
  const std::vector<wire::Command> flood(wire::kMaxCommandsPerMessage, wire::Drop{9, "f"});
  for (int round = 0; round < 1000 && !closed; ++round) say(flood);
  EXPECT_TRUE(closed);
}

TEST_F(ScriptedPeer, TwoRequestsNeverShareATemporary) {
  say_hello();
  wire::Request first{.id = 1, .path = "one", .version = 9, .size_bytes = 4, .digest = digest_of("four")};
  first.attributes.mode = S_IFREG | 0644;
  wire::Request second = first;
  second.id = 2;
  second.path = "two";
  say({first, second}, "four");
  EXPECT_EQ(hear<wire::Answer>().error.code, EBUSY);
  EXPECT_EQ(hear<wire::Answer>().kind, wire::AnswerKind::done);
  EXPECT_EQ(listing(), Paths{"one"});
}

TEST_F(ScriptedPeer, AnAnswerBeforeTheEndOfFileIsNoDelivery) {
  serve();
  outbox().is_paused = true;
  const spool::Id id = start(file("f", noise(2 * kMiB)));
  say({wire::Answer{hear<wire::Begin>().request.id, wire::AnswerKind::done}});
  EXPECT_EQ(await(id).kind, Kind::refused);
}

TEST_F(ScriptedPeer, AFetchStaysWithinItsSize) {
  serve();
  const Work fetch = fetch_of(file("f", "four"));
  start(fetch);
  say({wire::Data{hear<wire::Request>().id, 2, 4, 0}}, "more");
  // A receiver without Capability::blocks goes on beyond the range.
  EXPECT_EQ(await(fetch.operation.id).checksum.value().digest(), digest_of(std::string("\0\0mo", 4)));
  EXPECT_EQ(fetched_by(fetch), std::string("\0\0mo", 4));
  hear<wire::Cancel>();

  const Work later = fetch_of(file("f", "four"), Extent{kBlockBytes, 4});
  start(later);
  say({wire::Data{hear<wire::Request>().id, kBlockBytes - 2, 4, 0}}, "more");
  EXPECT_EQ(await(later.operation.id).kind, Kind::interrupted);
  EXPECT_EQ(fetched_by(later), std::string(4, '\0'));
}

}  // namespace
}  // namespace penstock::testing
