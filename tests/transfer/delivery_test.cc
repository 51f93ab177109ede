// Files that arrive, and come back.

#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

class Engines : public Rig, public ::testing::WithParamInterface<disk::Method> {
 protected:
  void SetUp() override {
    receiving.disk = sending.disk = GetParam();
    const disk::EngineInfo used = source().sender->status().disk;
    if (used.method != GetParam()) GTEST_SKIP() << used.note;
  }
};
INSTANTIATE_TEST_SUITE_P(, Engines, ::testing::Values(disk::Method::io_uring, disk::Method::plain),
                         [](const auto& test) {
                           return test.param == disk::Method::plain ? "plain" : "io_uring";
                         });

TEST_P(Engines, SizesAroundEveryBoundaryArriveAndComeBack) {
  std::vector<uint64_t> sizes{0, 1};
  for (const uint64_t edge : {4 * kKiB, 256 * kKiB, kMiB, 8 * kMiB})
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  uint64_t total_bytes = 0;
  for (const uint64_t size : sizes) {
    SCOPED_TRACE(size);
    const std::string content = noise(size, size);
    const Work work = file("f", content);
    ASSERT_TRUE(done(work));
    EXPECT_TRUE(holds("f", content));
    EXPECT_EQ(work.operation.progress->done_bytes, size);

    const Work fetch = fetch_of(work);
    const spool::Outcome fetched = run(fetch);
    ASSERT_EQ(fetched.kind, Kind::done) << fetched.error.message;
    EXPECT_EQ(fetched.checksum.value().digest(), work.operation.digest);
    EXPECT_TRUE(fetched_by(fetch) == content);
    total_bytes += size;
  }
  EXPECT_EQ(listing(), Paths{"f"});
  EXPECT_EQ(source().sent_bytes(), total_bytes);
  const receive::ReceiverStatus status = receiver().status();
  EXPECT_EQ(status.disk.method, GetParam());
  EXPECT_EQ(status.commits, sizes.size());
  EXPECT_EQ(status.committed_bytes, total_bytes);
  EXPECT_EQ(status.senders.at(0).received_bytes, total_bytes);
}

TEST_P(Engines, ManySmallFilesShareMessages) {
  constexpr int kFiles = 700;
  for (int index = 0; index < kFiles; ++index)
    start(file(fmt::format("d{}/f{}", index % 3, index), noise(index, index)));
  run_until([&] { return outbox().outcomes.size() == kFiles; });
  for (int index = 0; index < kFiles; ++index) {
    ASSERT_TRUE(holds(fmt::format("d{}/f{}", index % 3, index), noise(index, index)));
  }
  EXPECT_EQ(listing().size(), kFiles + 3);
  EXPECT_LT(network.messages(), kFiles / 2);
}

TEST_P(Engines, APutIsHashedAsItIsRead) {
  for (const uint64_t size : {0 * kKiB, 5 * kKiB, 3 * kMiB + 5}) {
    const std::string content = noise(size);
    const spool::Outcome outcome = run(as_put(file("f", content)));
    ASSERT_EQ(outcome.kind, Kind::done) << outcome.error.message;
    EXPECT_EQ(outcome.checksum.value().digest(), digest_of(content));
    EXPECT_TRUE(holds("f", content));
  }
}

using Delivery = Rig;

TEST_F(Delivery, HolesCostNoWireTimeAndStayHoles) {
  for (const uint64_t size : {200 * kKiB, 3 * kTiB / 1024}) {
    const std::string local = scratch / "sparse";
    const Fd fd = must(open_path(local, O_RDWR | O_CREAT | O_TRUNC, 0600));
    must(write_at(fd.get(), bytes_of(noise(8 * kKiB)), size / 2));
    ASSERT_EQ(::ftruncate(fd.get(), static_cast<off_t>(size)), 0);
    const Work work = file_from("f", local);
    const uint64_t sent_before = source().sent_bytes();
    ASSERT_TRUE(done(work));
    EXPECT_LE(source().sent_bytes() - sent_before, 64 * kKiB);
    EXPECT_LE(status_of(there("f"))->st_blocks * 512, 64 * kKiB);
    EXPECT_TRUE(done(about(work, OperationKind::verify, "f")));

    // Memory for all of the larger one would be 3 GiB.
    const uint64_t start = size / 2 - std::min(size / 2, 16 * kMiB);
    const Work fetch = fetch_of(work, Extent{start, std::min(size, 32 * kMiB)});
    const uint64_t fetched_before = source().sender->status().fetched_bytes;
    EXPECT_EQ(run(fetch).checksum.value().blocks, work.content.checksum->blocks);
    EXPECT_TRUE(fetched_by(fetch).substr(size / 2 - start, 8 * kKiB) == noise(8 * kKiB));
    EXPECT_LE(source().sender->status().fetched_bytes - fetched_before, 64 * kKiB);
  }
  EXPECT_LE(source().sender->status().fetched_bytes, 4 * kMiB);
}

TEST_F(Delivery, ZerosThatWereWrittenAreSent) {
  const std::string zeros(2 * kMiB, '\0');
  ASSERT_TRUE(done(file("f", zeros)));
  EXPECT_TRUE(holds("f", zeros));
  EXPECT_EQ(source().sent_bytes(), zeros.size());
}

TEST_F(Delivery, ASpoolFileMayBeLongerThanItsVersion) {
  for (const uint64_t size : {kKiB, 2 * kMiB}) {
    const Work work = file("f", noise(size));
    must(write_at(work.content.data->get(), bytes_of("appended"), size));
    ASSERT_TRUE(done(work));
    EXPECT_TRUE(holds("f", noise(size)));
  }
}

TEST_F(Delivery, AFileSystemThatRefusesDirectWritesGetsCachedOnes) {
  receiving.disk = disk::Method::plain;
  const Tap tap({.refuses_direct_writes = true});
  const std::string content = noise(12 * kMiB + 1);
  ASSERT_TRUE(done(file("f", content)));
  EXPECT_TRUE(holds("f", content));
  EXPECT_EQ(source().sent_bytes(), content.size());
  if (std::ranges::count(tap.calls(), "refuse") == 0)
    GTEST_SKIP() << "the export's file system has no direct I/O";
}

TEST_F(Delivery, TheSmallestBuffersWork) {
  sending.link.buffer_bytes = 4 * kKiB;
  sending.link.window = 1;
  const Work work = file("f", noise(100 * kKiB + 1));
  ASSERT_TRUE(done(work));
  EXPECT_EQ(run(fetch_of(work)).checksum.value().digest(), work.operation.digest);
}

TEST_F(Delivery, ModeAndTimesFollowButNeverSetuid) {
  for (const uint64_t size : {kKiB, 2 * kMiB}) {
    ASSERT_TRUE(done(file("f", noise(size), 06751)));
    EXPECT_EQ(mode_there("f"), 0751);
    EXPECT_EQ(to_ns(status_of(there("f"))->st_mtim), kSomeTimeNs);
  }
}

TEST_F(Delivery, AnyLegalNameWorks) {
  sending.subdirectory = "sub/\xfe dir";
  for (const std::string& name :
       {std::string(255, 'x'), std::string("a\nb"), std::string("\xff\xc0"), std::string("...")}) {
    ASSERT_TRUE(done(file(name, name)));
    EXPECT_TRUE(holds(sending.subdirectory + "/" + name, name));
  }
}

TEST_F(Delivery, AHugeFileHoldsUpNoSmallOneAndManySmallOnesNoLargeOne) {
  const Work large = file("large", noise(32 * kMiB));
  start(large);
  run_until([&] { return large.operation.progress->done_bytes > 0; });
  const uint64_t before = large.operation.progress->done_bytes;
  std::vector<Work> small;
  small.reserve(32);
  for (int index = 0; index < 32; ++index)
    small.push_back(file(fmt::format("s{}", index), noise(256 * kKiB)));
  for (const Work& work : small) start(work);
  const uint64_t sent_before = source().sent_bytes();
  run_until([&] { return source().sent_bytes() >= sent_before + 8 * kMiB; });
  const uint64_t share = large.operation.progress->done_bytes - before;
  EXPECT_GT(share, 2 * kMiB);
  EXPECT_LT(share, 6 * kMiB);
  run_until([&] { return outbox().out() == 0; });
}

TEST_F(Delivery, NoPayloadLeavesWhilePaused) {
  outbox().is_paused = true;
  const spool::Id small = start(file("small", "x"));
  const spool::Id large = start(file("large", noise(2 * kMiB)));
  ASSERT_TRUE(done(named(OperationKind::directory, "d", S_IFDIR | 0755)));
  EXPECT_EQ(source().sent_bytes(), 0);
  outbox().is_paused = false;
  outbox().notify();
  EXPECT_EQ(await(small).kind, Kind::done);
  EXPECT_EQ(await(large).kind, Kind::done);
}

TEST_F(Delivery, TheRateLimitHoldsAndCanBeLifted) {
  sending.rate_limit_bytes_per_second = 100 * kKiB;
  const Instant began = loop->now();
  const spool::Id id = start(file("f", noise(16 * kMiB)));
  run_until([&] { return source().sent_bytes() >= 32 * kKiB; });
  const double seconds = std::chrono::duration<double>(loop->now() - began).count();
  EXPECT_LE(static_cast<double>(source().sent_bytes()), (seconds + 0.15) * 100 * kKiB);
  source().sender->set_rate_limit(0);
  EXPECT_EQ(await(id).kind, Kind::done);
}

TEST_F(Delivery, ACancelledFileLeavesNothing) {
  sending.rate_limit_bytes_per_second = 100 * kKiB;
  const Work work = file("f", noise(16 * kMiB));
  start(work);
  run_until([&] { return !temporary().empty(); });
  work.operation.progress->cancelled = true;
  outbox().notify();
  EXPECT_EQ(await(work.operation.id).kind, Kind::interrupted);
  run_until([&] { return listing().empty(); });
}

TEST_F(Delivery, ACancelledFetchEndsAndOthersGoOn) {
  const Work work = file("f", noise(8 * kMiB));
  ASSERT_TRUE(done(work));
  const Work fetch = fetch_of(work);
  start(fetch);
  run_until([&] { return fetch.operation.progress->done_bytes > 0; });
  fetch.operation.progress->cancelled = true;
  outbox().notify();
  EXPECT_EQ(await(fetch.operation.id).kind, Kind::interrupted);
  EXPECT_EQ(run(fetch_of(work)).checksum.value().digest(), work.operation.digest);
}

TEST_F(Delivery, FetchAndVerifyNoticeChangesAtTheDestination) {
  const Work work = file("f", "original");
  ASSERT_TRUE(done(work));
  write_file(there("f"), "tampered");
  EXPECT_TRUE(refused(about(work, OperationKind::verify, "f"), ESTALE));
  EXPECT_EQ(run(fetch_of(work)).checksum.value().digest(), digest_of("tampered"));
  write_file(there("f"), "short");
  EXPECT_EQ(run(fetch_of(work)).checksum.value().digest(), digest_of(std::string("short\0\0\0", 8)));
  EXPECT_TRUE(refused(about(work, OperationKind::verify, "f"), ESTALE));
  ASSERT_EQ(::unlink(there("f").c_str()), 0);
  EXPECT_TRUE(refused(fetch_of(work), ESTALE));
  EXPECT_TRUE(refused(about(work, OperationKind::verify, "f"), ESTALE));
  ASSERT_EQ(::mkfifo(there("f").c_str(), 0666), 0);
  EXPECT_TRUE(refused(fetch_of(work), ESTALE));
}

TEST_F(Delivery, TheCommitLogHasALineForEachArrival) {
  export_options().commit_log = scratch / "log";
  write_file(scratch / "log", "{\"torn");
  const Work work = file("a\"\n", "content");
  ASSERT_TRUE(done(work));
  ASSERT_TRUE(done(about(work, OperationKind::rename, "b", "a\"\n")));
  const std::string lines = read_file(scratch / "log");
  EXPECT_EQ(std::ranges::count(lines, '\n'), 3);
  EXPECT_TRUE(mentions(lines, R"("event":"file","sender":")"));
  EXPECT_TRUE(mentions(
      lines, fmt::format(R"("path":"a\"\\x0a","size":7,"digest":"{}"}})", digest_of("content").hex())));
  EXPECT_TRUE(mentions(lines, R"("path":"b","source":"a\"\\x0a")"));
}

TEST_F(Delivery, AnArrivalThatCannotBeLoggedIsRefused) {
  export_options().commit_log = scratch / "missing/log";
  EXPECT_TRUE(refused(file("f", "content"), ENOENT));
}

TEST_F(Delivery, AnArrivalWhoseLogLineCannotBeSyncedIsRefused) {
  export_options().commit_log = scratch / "log";
  const Tap tap({.on_sync = [](const std::string& path) { return path.ends_with("/log") ? EIO : 0; }});
  EXPECT_TRUE(refused(file("f", "content"), EIO));
}

}  // namespace
}  // namespace penstock::testing
