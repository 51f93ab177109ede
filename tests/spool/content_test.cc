// Versions, doubt, fetching back and space.

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "rig.h"

namespace penstock::testing {
namespace {

TEST(Versions, ChangingAFileLeavesItsUndeliveredVersionIntact) {
  for (const uint64_t offset : {2, 4}) {
    Rig rig;
    must(rig.store("f", "good"));
    spool::Handle* const handle = must(rig.open("f", O_WRONLY));
    must(rig.write(handle, offset, "-partial"));
    ASSERT_TRUE(rig.delivers());
    EXPECT_EQ(rig.arrived("f"), "good");
    must(rig.close(handle));
    ASSERT_TRUE(rig.delivers());
    EXPECT_EQ(rig.arrived("f"), std::string("good", offset) + "-partial");
    EXPECT_EQ(rig.summary().spool_bytes, 0U);
    EXPECT_EQ(rig.blobs(), Lines{});
  }
}

TEST(Versions, OpeningWithoutWritingSendsNothing) {
  Rig rig;
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  must(rig.close(must(rig.open("f", O_WRONLY))));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), Lines{"file f"});
}

TEST(Held, DisplacesNoGoodVersionHoweverItTakesItsPlace) {
  const std::vector<std::function<void(Rig&)>> ways = {[](Rig& rig) { rig.store_killed("f", "ba"); },
                                                       [](Rig& rig) {
                                                         rig.store_killed("new", "ba");
                                                         must(rig.rename("new", "f"));
                                                       },
                                                       [](Rig& rig) {
                                                         must(rig.store("from mktemp", ""));
                                                         rig.store_killed("from mktemp", "ba");
                                                         must(rig.rename("from mktemp", "f"));
                                                       },
                                                       [](Rig& rig) {
                                                         must(rig.store("delivered empty", ""));
                                                         ASSERT_TRUE(rig.delivers());
                                                         rig.store_killed("delivered empty", "ba");
                                                         must(rig.rename("delivered empty", "f"));
                                                       },
                                                       [](Rig& rig) {
                                                         ASSERT_TRUE(rig.delivers());
                                                         must(rig.remove("f"));
                                                         rig.store_killed("f", "ba");
                                                       }};
  for (const auto& way : ways) {
    Rig rig;
    must(rig.store("f", "good"));
    way(rig);
    EXPECT_TRUE(mentions(rig.delivers().message(), "signal 9"));
    EXPECT_EQ(rig.arrived("f"), "good");
    EXPECT_EQ(must(rig.admin().discard(rig.caller, "f")), 1U);
    EXPECT_TRUE(rig.delivers());
    EXPECT_EQ(rig.arrived("f"), "good");
  }
}

TEST(Held, StaysHeldThroughAnAppendUntilItIsPublishedOrRewritten) {
  Rig rig;
  rig.store_killed("f", "half");
  rig.store_killed("g", "half");
  spool::Handle* const handle = must(rig.open("f", O_WRONLY));
  must(rig.write(handle, 4, " more"));
  must(rig.close(handle));
  EXPECT_EQ(rig.wait().failure_count, 2U);
  must(rig.store("g", "whole"));
  EXPECT_EQ(must(rig.admin().publish(rig.caller, "")), 1U);
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("f") + rig.arrived("g"), "half morewhole");
}

TEST(Held, AModeSetMeanwhileFollowsAfterADiscard) {
  Rig rig;
  must(rig.store("f", "good"));
  ASSERT_TRUE(rig.delivers());
  rig.store_killed("f", "ba");
  must(rig.fs().set_attributes(rig.call, must(rig.stat("f")).node, {.permissions = 0600}));
  must(rig.admin().discard(rig.caller, "f"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file f", "attributes f"}));
}

TEST(Held, AKilledChildThatOnlyInheritedTheFileDoesNotCount) {
  Rig rig;
  spool::Handle* const handle = must(rig.open("f", O_WRONLY | O_CREAT));
  must(rig.write(handle, 0, "data"));
  must(rig.close(handle, {.ended_badly = "was killed by signal 9"}));
  EXPECT_TRUE(rig.delivers());
}

TEST(Lost, AChangedByteIsNeverDeliveredAndRewritingCuresIt) {
  Rig rig;
  must(rig.store("f", "good"));
  rig.damage("good", "evil");
  EXPECT_TRUE(mentions(rig.delivers().message(), "damaged"));
  EXPECT_EQ(rig.report("f").state, FileState::lost);
  EXPECT_EQ(rig.arrived("f"), "(absent)");
  EXPECT_EQ(code_of(rig.read("f")), EIO);
  must(rig.store("f", "again"));
  EXPECT_TRUE(rig.delivers());
}

TEST(Lost, AnAppendDoesNotBlessDamage) {
  Rig rig;
  must(rig.store("f", "good"));
  rig.damage("good", "evil");
  spool::Handle* const handle = must(rig.open("f", O_WRONLY));
  EXPECT_EQ(code_of(rig.write(handle, 4, "!")), EIO);
  EXPECT_EQ(code_of(rig.close(handle)), EIO);
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.arrived("f"), "(absent)");
}

TEST(Lost, CanBeDiscarded) {
  Rig rig;
  must(rig.store("f", "old"));
  ASSERT_TRUE(rig.delivers());
  must(rig.store("f", "good"));
  must(rig.store("g", "good"));
  for (const std::string& blob : rig.blobs()) write_file(blob, "");
  EXPECT_EQ(rig.wait().failure_count, 2U);
  EXPECT_EQ(must(rig.admin().discard(rig.caller, "")), 2U);
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(must(rig.read("f")), "old");
}

TEST(Fetch, GivesTheRightBytesOrAnError) {
  Rig rig([](spool::Options& options) { options.stall_timeout = std::chrono::seconds(2); });
  must(rig.store("changed", "mine"));
  must(rig.store("away", "mine"));
  ASSERT_TRUE(rig.delivers());
  write_file(rig.directory / "destination/changed", "else");
  EXPECT_EQ(code_of(rig.read("changed")), ESTALE);
  rig.destination.set({.connected = false});
  EXPECT_EQ(code_of(rig.read("away")), EIO);
  rig.call.signalled = true;
  EXPECT_EQ(code_of(rig.read("away")), EINTR);
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
}

TEST(Fetch, IsSharedByParkedCallsAndTakesNoSpace) {
  Rig rig([](spool::Options& options) { options.stall_timeout = std::chrono::hours(1); });
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.connected = false});
  spool::Handle* const handle = must(rig.open("f", O_RDONLY));
  std::string bytes(4, '?');
  const auto read = [&](PlainCall& call) {
    return rig.files().read(call, *handle, 0, std::as_writable_bytes(std::span(bytes)));
  };
  std::array<PlainCall, 3> calls;
  for (PlainCall& call : calls) {
    call.parks = true;
    EXPECT_TRUE(spool::must_wait(read(call)));
  }
  calls[0].signalled = true;
  EXPECT_EQ(code_of(read(calls[0])), EINTR);

  rig.destination.set({});
  for (PlainCall& call : std::span(calls).subspan(1)) {
    call.parks = false;
    EXPECT_EQ(must(read(call)), 4U);
    EXPECT_EQ(std::exchange(bytes, "????"), "data");
  }
  EXPECT_EQ(rig.destination.history(), (Lines{"file f", "fetch f"}));
  EXPECT_EQ(rig.blobs(), Lines());
  must(rig.close(handle));
}

TEST(Fetch, FindsAFileWhoseRenamesHaveNotArrived) {
  Rig rig([](spool::Options& options) { options.stall_timeout = std::chrono::hours(1); });
  must(rig.mkdir("d"));
  must(rig.store("d/a", "renamed"));
  must(rig.store("d/other", "moved along"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"d/b"}});
  must(rig.rename("d/a", "d/b"));
  must(rig.rename("d", "e"));
  must(rig.rename("e", "f"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(must(rig.read("f/b")), "renamed");
  EXPECT_EQ(must(rig.read("f/other")), "moved along");
}

Result<> append(Rig& rig, std::string_view path, std::string_view data) {
  const uint64_t end = TRY(rig.stat(path)).size_bytes;
  spool::Handle* const handle = TRY(rig.open(path, O_WRONLY | O_APPEND));
  std::ignore = rig.write(handle, end, data);  // A failed write fails the close too.
  return rig.close(handle);
}

/// Delivers `content` as f, and appends "tail" to it while the peer is down.
void append_in_an_outage(Rig& rig, const std::string& content) {
  rig.destination.set({.borrows = true});
  must(rig.store("f", content));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.connected = false, .why_not = "it is down"});
  must(append(rig, "f", "ta"));
  must(append(rig, "f", "il"));
}

TEST(Fetch, AChangeThatCannotGetItsBlockLeavesTheFileDelivered) {
  Rig rig;
  rig.destination.set({.borrows = true});
  must(rig.store("f", "mine"));
  ASSERT_TRUE(rig.delivers());
  write_file(rig.directory / "destination/f", "else");
  EXPECT_EQ(code_of(append(rig, "f", "x")), ESTALE);
  EXPECT_EQ(rig.report("f").state, FileState::delivered);
  EXPECT_EQ(rig.blobs(), Lines());
}

TEST(Joint, HasNoDigestUntilItIsFilledAndOutlastsAKill) {
  Rig rig;
  const std::string content = noise(2 * kMiB + 5);
  append_in_an_outage(rig, content);
  EXPECT_FALSE(rig.report("f").digest);
  EXPECT_LE(rig.summary().spool_bytes, 8 * kKiB);
  rig.kill();
  rig.destination.set({.borrows = true});
  rig.start();
  EXPECT_TRUE(must(rig.read("f")) == content + "tail");
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.arrived("f") == content + "tail");
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
}

TEST(Joint, IsFilledThoughTheSpoolIsFull) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 256 * kKiB; });
  const std::string content = noise(200 * kKiB);
  append_in_an_outage(rig, content);
  const std::string more(rig.options.limit_bytes - rig.summary().spool_bytes, 'x');
  must(append(rig, "f", more));
  EXPECT_EQ(rig.summary().spool_bytes, rig.options.limit_bytes);
  rig.destination.set({.borrows = true});
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.arrived("f") == fmt::format("{}tail{}", content, more));
}

TEST(Joint, FillingItDoesNotBlessDamage) {
  Rig rig;
  append_in_an_outage(rig, "head");
  rig.damage("tail", "evil");
  rig.destination.set({.borrows = true});
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.report("f").state, FileState::lost);
  EXPECT_EQ(rig.arrived("f"), "head");
}

TEST(Joint, IsBlockedWhileTheDestinationHasSomethingElse) {
  Rig rig;
  append_in_an_outage(rig, "head");
  write_file(rig.directory / "destination/f", "else");
  rig.destination.set({.borrows = true});
  EXPECT_TRUE(mentions(rig.delivers().message(), "Put that file back"));
  EXPECT_EQ(rig.arrived("f"), "else");
  write_file(rig.directory / "destination/f", "head");
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("f"), "headtail");
}

TEST(Space, PatchingAFileThatFillsTheSpoolWaitsForItsDeliveryInsteadOfCopyingIt) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 256 * kKiB; });
  std::string content = noise(200 * kKiB);
  must(rig.store("f", content));
  spool::Handle* const handle = must(rig.open("f", O_WRONLY));
  EXPECT_TRUE(rig.write(handle, 1, "header"));
  EXPECT_TRUE(rig.close(handle));
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.arrived("f") == content.replace(1, 6, "header"));
}

TEST(Space, ManyTimesTheLimitFlowsThrough) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 256 * kKiB; });
  for (int i = 0; i < 15; ++i) {
    must(rig.store(fmt::format("f{}", i % 10), noise(200 * kKiB, i)));
    EXPECT_LE(rig.summary().spool_bytes, 256 * kKiB);
  }
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(must(rig.read("f4")) == noise(200 * kKiB, 14));
  EXPECT_TRUE(must(rig.read("f5")) == noise(200 * kKiB, 5));
}

TEST(Space, AFileLargerThanATinyLimitFailsWithoutWaitingAndIsHeld) {
  Rig rig([](spool::Options& options) {
    options.limit_bytes = 256 * kKiB;
    options.stall_timeout = std::chrono::hours(1);
  });
  EXPECT_EQ(code_of(rig.store("f", noise(300 * kKiB))), ENOSPC);
  EXPECT_EQ(rig.report("f").state, FileState::held);
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.arrived("f"), "(absent)");
}

TEST(Space, WithThePeerAwayAWriteEndsAtItsDeadline) {
  Rig rig([](spool::Options& options) {
    options.limit_bytes = 64 * kKiB;
    options.stall_timeout = std::chrono::milliseconds(100);
  });
  rig.destination.set({.connected = false});
  must(rig.store("f", noise(64 * kKiB)));
  EXPECT_EQ(code_of(rig.store("g", "x")), ENOSPC);
}

TEST(Space, WithoutATimeoutAWriteWaitsOutAPauseAnOutageAndARefusal) {
  Rig rig([](spool::Options& options) {
    options.limit_bytes = 64 * kKiB;
    options.stall_timeout.reset();
  });
  rig.destination.set({.refused = {"f"}});
  must(rig.store("f", noise(64 * kKiB)));
  EXPECT_FALSE(rig.delivers());
  spool::Handle* const handle = must(rig.open("g", O_WRONLY | O_CREAT | O_TRUNC));
  rig.call.parks = true;
  EXPECT_TRUE(spool::must_wait(rig.write(handle, 0, "x")));
  must(rig.admin().set_paused(rig.caller, true));
  rig.destination.set({.connected = false});
  for (int round = 0; round < 2; ++round) rig.admin().probe_round();
  EXPECT_TRUE(spool::must_wait(rig.write(handle, 0, "x")));

  rig.call.parks = false;
  rig.destination.set({});
  must(rig.admin().set_paused(rig.caller, false));
  must(rig.admin().retry(rig.caller, ""));
  must(rig.write(handle, 0, "x"));
  must(rig.close(handle));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("g"), "x");
}

TEST(Space, WithoutATimeoutASpoolFullOfHeldOrOpenFilesStillRefuses) {
  Rig rig([](spool::Options& options) {
    options.limit_bytes = 64 * kKiB;
    options.stall_timeout.reset();
  });
  must(rig.admin().set_paused(rig.caller, true));
  rig.store_killed("held", noise(32 * kKiB));
  spool::Handle* const handle = must(rig.open("open", O_WRONLY | O_CREAT | O_TRUNC));
  must(rig.write(handle, 0, noise(32 * kKiB)));
  EXPECT_EQ(code_of(rig.store("g", "x")), ENOSPC);
  must(rig.close(handle));
}

TEST(Space, HolesTakeNone) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 64 * kKiB; });
  must(rig.admin().set_paused(rig.caller, true));
  spool::Handle* const handle = must(rig.open("f", O_WRONLY | O_CREAT));
  for (int i = 0; i < 100; ++i) must(rig.write(handle, kTiB + i, "x"));
  must(rig.close(handle));
  EXPECT_LE(rig.summary().spool_bytes, 16 * kKiB);
}

TEST(CloseDeliver, ReturnsOnceDeliveredOrWithTheRefusal) {
  Rig rig([](spool::Options& options) { options.deliver_on_close = true; });
  rig.destination.set({.refused = {"g"}});
  must(rig.store("f", "data"));
  EXPECT_EQ(rig.arrived("f"), "data");
  EXPECT_EQ(code_of(rig.store("g", "data")), EACCES);
  EXPECT_EQ(rig.report("g").state, FileState::blocked);
}

TEST(CloseDeliver, DoesNotSealWhatAnotherWriterHasBegun) {
  Rig rig([](spool::Options& options) {
    options.deliver_on_close = true;
    options.stall_timeout = std::chrono::milliseconds(100);
  });
  spool::Handle* const first = must(rig.open("f", O_WRONLY | O_CREAT));
  spool::Handle* const second = must(rig.open("f", O_WRONLY));
  must(rig.write(first, 0, "whole "));
  must(rig.write(second, 6, "ha"));
  EXPECT_EQ(code_of(rig.close(first, {.involved = true, .opener = true})), EIO);
  must(rig.close(second, {.ended_badly = "was killed by signal 9", .involved = true}));
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.arrived("f"), "(absent)");
}

bool start_is_cached(const Fd& file) {
  void* const page = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, file.get(), 0);
  unsigned char flags = 0;
  EXPECT_EQ(::mincore(page, 1, &flags), 0);
  ::munmap(page, 1);
  return (flags & 1) != 0;
}

TEST(Streams, ADraftThatCannotBeSentLeavesThePageCacheAndStillArrives) {
  Rig rig;
  must(rig.admin().set_paused(rig.caller, true));
  spool::Handle* const handle = must(rig.open("f", O_WRONLY | O_CREAT));
  const std::string piece = noise(4 * kMiB);
  std::string content = piece;
  must(rig.write(handle, 0, piece));
  const Fd blob = must(open_path(rig.blobs().at(0), O_RDONLY));
  while (content.size() < 128 * kMiB && start_is_cached(blob)) {
    must(sync_fd(blob.get()));
    must(rig.write(handle, content.size(), piece));
    content += piece;
  }
  must(rig.close(handle));
  struct statfs disk{};
  if (::fstatfs(blob.get(), &disk) == 0 && disk.f_type == TMPFS_MAGIC)
    GTEST_SKIP() << "the spool is in memory";
  EXPECT_FALSE(start_is_cached(blob));
  must(rig.admin().set_paused(rig.caller, false));
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.arrived("f") == content);
}

}  // namespace
}  // namespace penstock::testing
