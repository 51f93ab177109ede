// What "delivered" rests on: the order of the syncs, and what happens when a step fails.

#include <future>
#include <random>

#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

bool is_temporary(const std::string& path) { return name_of(path).starts_with(kTemporaryPrefix); }

/// Runs each test with a file that travels in one command, and with one that is streamed.
class Commit : public Rig, public ::testing::WithParamInterface<uint64_t> {
 protected:
  const std::string content = noise(GetParam());
};
INSTANTIATE_TEST_SUITE_P(, Commit, ::testing::Values(10 * kKiB, 3 * kMiB),
                         [](const auto& test) { return test.param > kMiB ? "streamed" : "packed"; });

TEST_P(Commit, SyncsTheFileAndItsParentsThenRenamesThenSyncsTheDirectory) {
  // As a run that crashed may have left it: there, but not known to be durable.
  ASSERT_EQ(::mkdir(there("a").c_str(), 0755), 0);
  receiver();
  const Tap tap;
  ASSERT_TRUE(done(file("a/b/f", content)));
  Paths calls = tap.calls();
  ASSERT_FALSE(calls.empty());
  EXPECT_TRUE(calls[0].starts_with("sync " + there("a/b/") + std::string(kTemporaryPrefix))) << calls[0];
  calls.erase(calls.begin());
  EXPECT_EQ(calls, (Paths{"sync " + there(), "sync " + there("a"), "rename f", "sync " + there("a/b")}));
}

TEST_P(Commit, ReadingBackCatchesAChangedTemporaryAndTheFileIsSentAgain) {
  export_options().read_back = true;
  std::atomic<int> spoils = 1;
  const Tap tap({.on_sync = [&](const std::string& path) {
    if (is_temporary(path) && spoils-- > 0)
      must(write_at(must(open_path(path, O_WRONLY)).get(), bytes_of("spoilt"), 99));
    return 0;
  }});
  ASSERT_TRUE(done(file("f", content)));
  EXPECT_TRUE(holds("f", content));
  EXPECT_EQ(source().sender->status().mismatches, 1U);

  spoils = 1000;
  const spool::Outcome outcome = run(file("g", content));
  EXPECT_TRUE(mentions(outcome.error.message, "read back"));
  run_until([&] { return listing() == Paths{"f"}; });
}

TEST_P(Commit, AParentThatIsMadeAgainIsSyncedAgain) {
  ASSERT_TRUE(done(file("a/f", content)));
  run_for(20ms);
  ASSERT_EQ(::unlink(there("a/f").c_str()), 0);
  ASSERT_EQ(::rmdir(there("a").c_str()), 0);
  const Tap tap;
  ASSERT_TRUE(done(file("a/f", content)));
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + there()), 1);
}

TEST_P(Commit, AFailedSyncIsNotRetriedAndPublishesNothing) {
  ASSERT_TRUE(done(file("f", "good")));
  const Work work = file("f", content);
  std::atomic<int> syncs = 0;
  const Tap tap(
      {.on_sync = [&](const std::string& path) { return is_temporary(path) && ++syncs == 1 ? EIO : 0; }});
  EXPECT_TRUE(refused(work, EIO));
  EXPECT_EQ(syncs, 1);
  EXPECT_TRUE(holds("f", "good"));
  EXPECT_EQ(listing(), Paths{"f"});

  const uint64_t sent_before = source().sent_bytes();
  EXPECT_EQ(retry(work).kind, Kind::done);
  EXPECT_EQ(source().sent_bytes() - sent_before, content.size());
}

TEST_P(Commit, AFailedDirectorySyncIsNoDelivery) {
  receiver();
  const Tap tap({.on_sync = [](const std::string& path) { return is_temporary(path) ? 0 : EIO; }});
  EXPECT_TRUE(refused(file("f", content), EIO));
  EXPECT_TRUE(refused(file("d/f", content), EIO));
  EXPECT_EQ(receiver().status().commits, 0);
}

TEST_P(Commit, ARefusalSaysWhetherTheChangeMayStand) {
  const Work work = file("f", content);
  receiver();
  const Tap tap({.on_sync = [](const std::string& path) { return is_temporary(path) ? 0 : EIO; }});
  for (const Work& late :
       {work, about(work, OperationKind::rename, "g", "f"), about(work, OperationKind::link, "h", "g")}) {
    const spool::Outcome outcome = run(late);
    EXPECT_EQ(outcome.kind, Kind::refused);
    EXPECT_TRUE(outcome.maybe_done);
  }
  for (const Work& early : {file("d/f", content), about(work, OperationKind::rename, "d", "g")}) {
    const spool::Outcome outcome = run(early);
    EXPECT_EQ(outcome.kind, Kind::refused);
    EXPECT_FALSE(outcome.maybe_done);
  }
}

TEST_P(Commit, AFullDestinationIsNamedWithItsRemedy) {
  receiver();
  const Tap tap({.on_sync = [](const std::string&) { return ENOSPC; }});
  const spool::Outcome outcome = run(file("f", content));
  EXPECT_EQ(outcome.kind, Kind::refused);
  EXPECT_TRUE(mentions(outcome.error.message, there("f")));
  EXPECT_TRUE(mentions(outcome.error.message, "No space left on device. Free space"));
  EXPECT_EQ(receiver().status().last_refusal, outcome.error.message);
  EXPECT_EQ(listing(), Paths{});
}

TEST_P(Commit, AFailedWriteLeavesNothing) {
  sending.rate_limit_bytes_per_second = 10 * kMiB;
  const Work work = file("f", content);
  outbox().is_paused = true;
  start(work);
  // A stream gets its length before its first write.
  if (content.size() > kMiB)
    run_until([&] { return !temporary().empty() && status_of(temporary())->st_size > 0; });
  std::optional<FileSizeLimit> limit(content.size() / 2);
  outbox().is_paused = false;
  outbox().notify();
  const spool::Outcome outcome = await(work.operation.id);
  limit.reset();
  EXPECT_EQ(outcome.error.code, EFBIG) << outcome.error.message;
  EXPECT_EQ(listing(), Paths{});
  EXPECT_EQ(retry(work).kind, Kind::done);
}

TEST_P(Commit, AFlippedBitIsCaughtAndSentAgain) {
  for (const bool is_put : {false, true}) {
    bool flipped = false;
    network.faults().on_payload = [&](MutableBytes payload) {
      if (!payload.empty() && !std::exchange(flipped, true)) payload[100] ^= std::byte{1};
    };
    const send::SenderStatus before = source().sender->status();
    const spool::Outcome outcome = run(is_put ? as_put(file("f", content)) : file("f", content));
    ASSERT_EQ(outcome.kind, Kind::done) << outcome.error.message;
    EXPECT_TRUE(holds("f", content));
    if (is_put) {
      EXPECT_EQ(outcome.checksum.value().digest(), digest_of(content));
    }
    EXPECT_EQ(source().sender->status().mismatches - before.mismatches, 1);
    EXPECT_EQ(source().sent_bytes() - before.sent_bytes,
              content.size() + std::min(content.size(), kBlockBytes));
  }
}

TEST_P(Commit, DamageThatPersistsIsRefusedInTheEnd) {
  network.faults().on_payload = [](MutableBytes payload) {
    if (!payload.empty()) payload[0] ^= std::byte{1};
  };
  EXPECT_TRUE(refused(file("f", content), EBADMSG));
  EXPECT_EQ(source().sender->status().mismatches, 3);
  run_until([&] { return listing().empty(); });
}

TEST_P(Commit, AChangedOrShortenedSpoolCopyIsDamaged) {
  const Work changed = file("f", content);
  must(write_at(changed.content.data->get(), bytes_of("rot"), 5000));
  const Work shortened = file("f", content);
  ASSERT_EQ(::ftruncate(shortened.content.data->get(), 100), 0);
  EXPECT_EQ(run(changed).kind, Kind::damaged);
  EXPECT_EQ(run(shortened).kind, Kind::damaged);
  EXPECT_EQ(run(as_put(shortened)).kind, Kind::damaged);
  run_until([&] { return listing().empty(); });
}

TEST_P(Commit, APutWhoseSourceChangesIsNotPublished) {
  Work work = as_put(file("f", content));
  work.content.confirm_unchanged = []() -> Result<> { return fail(ESTALE, "it changed"); };
  const spool::Outcome outcome = run(work);
  EXPECT_EQ(outcome.kind, Kind::damaged);
  EXPECT_EQ(outcome.error.message, "it changed");
  ASSERT_TRUE(done(file("after", "x")));
  run_until([&] { return listing() == Paths{"after"}; });
}

/// Holds up the syncs of temporaries, alone or in a group, until it is opened or destroyed.
class Gate {
 public:
  Gate() : tap_(holding_syncs()) {}
  int waiting() const { return *waiting_; }
  void open() { open_.set_value(); }

 private:
  Tap::Options holding_syncs() {
    const auto hold = [opened = open_.get_future().share(), waiting = waiting_] {
      ++*waiting;
      opened.wait();
      return 0;
    };
    const auto hold_temporary = [hold](const std::string& path) {
      if (is_temporary(path)) hold();
      return 0;
    };
    return {.on_sync = hold_temporary, .on_syncfs = hold};
  }

  std::promise<void> open_;
  std::shared_ptr<std::atomic<int>> waiting_ = std::make_shared<std::atomic<int>>();
  Tap tap_;
};

TEST_P(Commit, NoBufferWaitsOnASyncAndNoAnswerComesBeforeIt) {
  receiving.commit_threads = 1;
  Gate gate;
  const size_t files = 3 * kMiB / content.size() + 2;
  for (size_t index = 0; index < files; ++index) start(file(std::to_string(index), content));
  run_until([&] {
    const receive::ReceiverStatus status = receiver().status();
    return status.received_bytes == files * content.size() && status.held_buffers == 0;
  });
  EXPECT_TRUE(outbox().outcomes.empty());
  gate.open();
  run_until([&] { return receiver().status().commits == files; });
}

TEST_P(Commit, ANewLinkWaitsForTheDiskOperationsOfTheOldOne) {
  Gate gate;
  const spool::Id old = start(file("f", content));
  run_until([&] { return gate.waiting() == 1; });
  network.cut();
  EXPECT_EQ(await(old).kind, Kind::interrupted);
  const spool::Id newer = start(file("f", "newer"));
  run_until([&] { return receiver().status().link.links == 2; });
  run_for(50ms);
  EXPECT_EQ(outbox().peer, spool::PeerState::absent);
  gate.open();
  EXPECT_EQ(await(newer).kind, Kind::done);
  EXPECT_TRUE(holds("f", "newer"));
}

using Replay = Rig;

TEST_F(Replay, SyncsTheAttributesThatItSetsAgain) {
  const Work work = file("f", noise(3 * kMiB), 0644);
  ASSERT_TRUE(done(work));
  ASSERT_EQ(::chmod(there("f").c_str(), 0600), 0);
  std::atomic<mode_t> synced_mode = 0;
  const Tap tap({.on_sync = [&](const std::string& path) {
    if (path == there("f")) synced_mode = status_of(path)->st_mode;
    return 0;
  }});
  ASSERT_EQ(retry(work).kind, Kind::done);
  EXPECT_EQ(synced_mode, S_IFREG | 0644U);
}

TEST_F(Replay, ALostAcknowledgementIsHarmlessAndTheReplaySyncsAgain) {
  export_options().allow_delete = true;
  const Work small = file("d/small", "content");
  const Work large = file("d/large", noise(3 * kMiB));
  Work chmod = about(small, OperationKind::attributes, "d/hard");
  chmod.operation.attributes.mode = S_IFREG | 0600;
  const std::vector<Work> steps{named(OperationKind::directory, "d", S_IFDIR | 0750),
                                small,
                                large,
                                as_put(file("d/put", noise(2 * kMiB))),
                                named(OperationKind::symlink, "d/soft", S_IFLNK | 0777, "small"),
                                about(small, OperationKind::link, "d/hard", "d/small"),
                                about(large, OperationKind::rename, "moved", "d/large"),
                                chmod,
                                about(small, OperationKind::remove, "d/small"),
                                named(OperationKind::rename, "e", S_IFDIR | 0750, "d"),
                                named(OperationKind::attributes, "e", S_IFDIR | 0711)};
  for (const Work& step : steps) {
    SCOPED_TRACE(step.operation.id);
    ASSERT_TRUE(done(step));
    const Paths once = listing();
    restart_receiver();
    run_until([&] { return receiver().status().senders.size() == 1 && source().sender->status().connected; });
    const uint64_t sent_before = source().sent_bytes();
    const Tap tap;
    const spool::Outcome again = retry(step);
    ASSERT_EQ(again.kind, Kind::done) << again.error.message;
    EXPECT_EQ(listing(), once);
    EXPECT_FALSE(tap.calls().empty());
    EXPECT_LT(source().sent_bytes() - sent_before, kKiB);
    EXPECT_EQ(again.checksum.has_value(), step.operation.path == "d/put");
  }
  EXPECT_EQ(listing(), (Paths{"e", "e/hard", "e/put", "e/soft", "moved"}));
  EXPECT_EQ(mode_there("e/hard"), 0600);
}

TEST_F(Replay, ALinkCutAtAnyMessageEndsInTheRightFile) {
  ASSERT_TRUE(done(file("f", "old")));
  bool was_cut = true;
  for (size_t messages = 0; was_cut; ++messages) {
    const std::string before = read_file(there("f"));
    const std::string content = noise(kMiB + 1, messages);
    const Work work = file("f", content);
    network.cut_after(messages);
    was_cut = run(work).kind == Kind::interrupted;
    if (was_cut) {
      const std::string now = read_file(there("f"));
      EXPECT_TRUE(now == before || now == content);
      ASSERT_EQ(retry(work).kind, Kind::done);
    }
    EXPECT_TRUE(holds("f", content));
    EXPECT_EQ(listing(), Paths{"f"});
  }
}

TEST_F(Replay, EverythingArrivesOverAFaultyLink) {
  std::mt19937 random(7);  // NOLINT(cert-msc51-cpp): a seed reproduces the run
  network.faults() = {.longest_delay = 200us, .cut_chance = 0.04, .on_payload = [&](MutableBytes payload) {
                        if (!payload.empty() && random() % 30 == 0)
                          payload[random() % payload.size()] ^= std::byte{4};
                      }};
  std::map<spool::Id, Work> pending;
  std::map<std::string, std::string> expected;
  for (int index = 0; index < 60; ++index) {
    const std::string path = fmt::format("d{}/f{}", index % 4, index);
    expected[path] = noise(random() % (index % 15 == 0 ? 6 * kMiB : 400 * kKiB), index);
    const Work work = index % 2 == 0 ? file(path, expected[path]) : as_put(file(path, expected[path]));
    pending[start(work)] = work;
  }
  run_until([&] {
    for (const auto& [id, outcome] : std::exchange(outbox().outcomes, {})) {
      EXPECT_NE(outcome.kind, Kind::damaged) << outcome.error.message;
      Work& work = pending.at(id);
      work.operation.attempted = true;
      if (outcome.kind == Kind::done) {
        EXPECT_TRUE(holds(work.operation.path, expected[work.operation.path]));
        pending.erase(id);
      } else {
        start(work);
      }
    }
    return pending.empty();
  });
  EXPECT_GT(source().sender->status().reconnects, 0);
  EXPECT_EQ(listing().size(), expected.size() + 4);
}

}  // namespace
}  // namespace penstock::testing
