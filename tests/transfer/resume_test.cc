// Content that is sent once although its transfer comes in parts: resuming, batches and yielding.

#include "base/file_hasher.h"
#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

class Resume : public Rig {
 protected:
  /// Leaves about 70% of the file in its temporary, and a receiver that remembers nothing of it.
  void interrupt(const Work& work) {
    start(work);
    run_until([&] { return receiver().status().received_bytes >= work.operation.size_bytes * 7 / 10; });
    restart_receiver();
    ASSERT_EQ(await(work.operation.id).kind, Kind::interrupted);
    ASSERT_FALSE(temporary().empty());
  }
};

TEST_F(Resume, SendsLittleTwice) {
  for (const std::string& content : {noise(20 * kMiB + 5), std::string(20 * kMiB, '\0')}) {
    for (const bool is_put : {false, true}) {
      const uint64_t sent_before = source().sent_bytes();
      const Work work = is_put ? as_put(file("f", content)) : file("f", content);
      restart_receiver();
      run_until([&] { return !receiver().status().senders.empty() && source().sender->status().connected; });
      interrupt(work);
      ASSERT_EQ(retry(work).kind, Kind::done);
      EXPECT_TRUE(holds("f", content));
      EXPECT_LE(source().sent_bytes() - sent_before, content.size() * 5 / 4);
      EXPECT_GE(source().sent_bytes() - sent_before, content.size());
    }
  }
  EXPECT_EQ(source().sender->status().mismatches, 0);
}

TEST_F(Resume, TrustsOnlyWhatIsReallyInTheTemporary) {
  for (const bool plain_file_system : {false, true}) {
    const Tap tap({.plain_file_system = plain_file_system});
    // The first two blocks are a hole, so what is planted there must be cleared rather than overwritten.
    const std::string tail = noise(10 * kMiB);
    const Fd local = must(open_path(scratch / "sparse", O_RDWR | O_CREAT | O_TRUNC, 0600));
    must(write_at(local.get(), bytes_of(tail), 2 * kMiB));
    const Work work = file_from("f", scratch / "sparse");
    interrupt(work);
    const Fd left = must(open_path(temporary(), O_RDWR));
    for (const uint64_t offset : {kMiB + 9, 3 * kMiB + 9, 30 * kMiB})
      must(write_at(left.get(), bytes_of("rot"), offset));
    ASSERT_EQ(retry(work).kind, Kind::done);
    EXPECT_TRUE(holds("f", std::string(2 * kMiB, '\0') + tail));
    restart_receiver();
    run_until([&] { return !receiver().status().senders.empty() && source().sender->status().connected; });
  }
  EXPECT_EQ(source().sender->status().mismatches, 0);
}

TEST_F(Resume, NeverWritesToATemporaryThatHasAnotherName) {
  const Work work = file("f", noise(10 * kMiB));
  interrupt(work);
  ASSERT_EQ(::link(temporary().c_str(), there("other").c_str()), 0);
  const std::string other = read_file(there("other"));
  ASSERT_EQ(retry(work).kind, Kind::done);
  EXPECT_TRUE(holds("f", noise(10 * kMiB)));
  EXPECT_TRUE(holds("other", other));
}

TEST_F(Resume, AnAbandonedTemporaryIsSweptOnceItIsOld) {
  interrupt(file("a/b/f", noise(10 * kMiB)));
  ASSERT_TRUE(done(named(OperationKind::rename, "c", S_IFDIR | 0755, "a")));
  ASSERT_TRUE(done(file("c/b/kept", "content")));
  restart_receiver();
  run_for(50ms);
  EXPECT_EQ(listing(), (Paths{"c", "c/b", "c/b/TEMPORARY", "c/b/kept"}));
  receiving.temporary_lifetime = 100ms;
  restart_receiver();
  run_until([&] { return listing() == Paths{"c", "c/b", "c/b/kept"}; });
}

TEST_F(Resume, ASweepDuringARenameKeepsTrackOfTheTemporary) {
  interrupt(file("a/f", noise(10 * kMiB)));
  receiving.temporary_lifetime = 2s;  // A sweep every 500 ms.
  restart_receiver();
  const Tap tap({.after_rename = [] { std::this_thread::sleep_for(700ms); }});
  ASSERT_TRUE(done(named(OperationKind::rename, "c", S_IFDIR | 0755, "a")));
  run_until([&] { return listing() == Paths{"c"}; });
}

class Batches : public Rig {
 protected:
  static Work sent_ahead_to(const std::string& path, Work work) {
    work.operation.sent_ahead_to = path;
    return work;
  }
  void await_received(uint64_t bytes) {
    run_until([&] { return receiver().status().received_bytes >= bytes; });
  }
  const std::string content = noise(6 * kMiB + 77);
};

TEST_F(Batches, OnlyTheBlocksThatDifferFollow) {
  const Work draft = file("draft", content);
  ASSERT_TRUE(done(batch_of(draft, 0, 2)));
  ASSERT_TRUE(done(batch_of(draft, 2, 4)));
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});

  must(write_at(draft.content.data->get(), bytes_of("header"), 0));
  ASSERT_EQ(::ftruncate(draft.content.data->get(), 5 * kMiB + 10), 0);
  Work sealed = sent_ahead_to("draft", file_from("f", local_path(draft)));
  sealed.operation.version = draft.operation.version;
  ASSERT_TRUE(done(sealed));
  EXPECT_TRUE(holds("f", "header" + content.substr(6, 5 * kMiB + 4)));
  EXPECT_EQ(source().sent_bytes(), 7 * kMiB);
  EXPECT_EQ(listing(), Paths{"f"});
}

TEST_F(Batches, OneInFullFlightIsTakenOverAndSurvivesACut) {
  const Work work = sent_ahead_to("f", file("f", content));
  ASSERT_TRUE(done(batch_of(work, 0, 2)));
  const spool::Id cut = start(batch_of(work, 2, 4));
  await_received(2 * kMiB + 1);
  network.cut();
  EXPECT_EQ(await(cut).kind, Kind::interrupted);
  const spool::Id taken_over = start(batch_of(work, 2, 4));
  run_until([&] { return source().sender->status().reconnects == 1 && source().sent_bytes() >= 5 * kMiB; });
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(outbox().outcomes.contains(taken_over));
  EXPECT_TRUE(holds("f", content));
  EXPECT_LE(source().sent_bytes(), content.size() + 3 * kMiB);
}

TEST_F(Batches, AFileThatMovesToAnotherDirectoryStartsAfresh) {
  Work work = sent_ahead_to("f", file("f", content));
  ASSERT_TRUE(done(batch_of(work, 0, 3)));
  work.operation.path = "d/f";
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(holds("d/f", content));
  EXPECT_EQ(listing(), (Paths{"d", "d/f"}));
}

TEST_F(Batches, OneThatIsWithdrawnIsDroppedEvenAcrossARestart) {
  const Work work = file("f", content);
  ASSERT_TRUE(done(batch_of(work, 0, 3)));
  network.faults().unreachable = true;
  restart_receiver();
  run_until([&] { return !source().sender->status().connected; });
  start(about(work, OperationKind::drop, "f"));
  EXPECT_EQ(listing(), Paths{"TEMPORARY"});
  network.faults().unreachable = false;
  run_until([&] { return listing().empty(); });
}

TEST_F(Batches, OneThatFailsIsNotRetriedAndMakesNoDirectory) {
  const Work work = sent_ahead_to("missing/f", file("missing/f", content));
  EXPECT_TRUE(refused(batch_of(work, 0, 3), ENOENT));
  ASSERT_TRUE(done(file("other", "x")));
  EXPECT_EQ(receiver().status().refusals, 1);
  EXPECT_EQ(listing(), Paths{"other"});
  EXPECT_TRUE(done(work));
}

class Yielding : public Rig {
 protected:
  Yielding() {
    receiving.link.links = 1;
    receiving.time_slice = 1ms;
  }
};

TEST_F(Yielding, SendersTakeTurnsAndSendNothingTwice) {
  sending.rate_limit_bytes_per_second = 16 * kMiB;
  const std::string content = noise(6 * kMiB + 1);
  const std::vector<Source*> all{&add_source('a'), &add_source('b'), &add_source('c')};
  for (Source* one : all) {
    const Work spooled = file(one->outbox.spool_id(), content);
    const Work work = one == all[1] ? as_put(spooled) : spooled;
    one->outbox.add(work.operation, work.content);
  }
  std::atomic<int> rereads = 0;
  const Tap tap({.on_sync = [&](const std::string& path) {
    rereads += name_of(path).starts_with(kTemporaryPrefix) ? 1 : 0;
    return 0;
  }});
  run_until(
      [&] { return std::ranges::all_of(all, [](Source* one) { return !one->outbox.outcomes.empty(); }); });
  for (Source* one : all) {
    EXPECT_EQ(one->outbox.outcomes.begin()->second.kind, Kind::done);
    EXPECT_TRUE(holds(one->outbox.spool_id(), content));
    EXPECT_EQ(one->sent_bytes(), content.size());
    EXPECT_EQ(one->sender->status().reconnects, 0);
  }
  EXPECT_GT(receiver().status().link.links, all.size());
  EXPECT_EQ(rereads, all.size());  // Reading a temporary again would sync it; these are the commits.
}

TEST_F(Yielding, AFetchGoesOnWhereItStopped) {
  const Work work = file("f", noise(8 * kMiB));
  ASSERT_TRUE(done(work));
  network.faults().longest_delay = 10ms;
  const Work fetch = fetch_of(work);
  start(fetch);
  run_until([&] { return fetch.operation.progress->done_bytes > 0; });
  add_source('b');
  EXPECT_EQ(await(fetch.operation.id).checksum.value().digest(), work.operation.digest);
  EXPECT_EQ(source().sender->status().fetched_bytes, 8 * kMiB);
}

TEST_F(Yielding, ABusyLinkThatFellBackIsDialledAgainAndSendsNothingTwice) {
  receiving.link.transport = link::TransportChoice::tcp;
  receiving.listen.port = 0;
  receiving.keys = sending.keys;
  const auto receiver = must(receive::Receiver::start(receiving));
  sending.peers[0].port = receiver->port();
  sending.idle_timeout = 10ms;
  sending.rate_limit_bytes_per_second = 8 * kMiB;
  FakeOutbox outbox('a');
  const auto endpoint = must(link::create_endpoint(*loop, sending.link, link::Role::sending, sending.keys));
  const std::string content = noise(6 * kMiB);
  const Work work = file("f", content);
  outbox.add(work.operation, work.content);
  const auto sender = must(send::Sender::attach(*loop, *endpoint, sending, outbox));
  run_until([&] { return !outbox.outcomes.empty(); });
  EXPECT_TRUE(holds("f", content));
  EXPECT_GT(sender->status().link.links, 1U);
  EXPECT_EQ(sender->status().sent_bytes, content.size());
}

TEST_F(Yielding, AnIdleLinkGivesWayBeforeItsSliceIsOver) {
  receiving.time_slice = 1h;
  sending.idle_timeout = 1h;
  ASSERT_TRUE(done(file("f", "content")));
  Source& other = add_source('b');
  run_until([&] { return other.sender->status().connected; });
  EXPECT_FALSE(source().sender->status().connected);
  EXPECT_EQ(source().sender->status().problem, "");
}

}  // namespace
}  // namespace penstock::testing
