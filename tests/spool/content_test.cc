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
  must(rig.fs().set_attributes(must(rig.stat("f")).node, {.permissions = 0600}));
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

TEST(Fetch, IsSharedByParkedCallsAndEndsWithTheLast) {
  Rig rig([](spool::Options& options) { options.stall_timeout = std::chrono::hours(1); });
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.connected = false});
  const spool::Id node = must(rig.stat("f")).node;
  std::array<PlainCall, 2> calls;
  for (PlainCall& call : calls) {
    call.parks = true;
    EXPECT_TRUE(spool::must_wait(rig.files().open(call, node, O_RDONLY)));
  }
  const Lines blobs = rig.blobs();
  EXPECT_EQ(blobs.size(), 1U);

  for (PlainCall& call : calls) {
    EXPECT_TRUE(spool::must_wait(rig.files().open(call, node, O_RDONLY)));
    EXPECT_EQ(rig.blobs(), blobs);
    call.signalled = true;
    EXPECT_EQ(code_of(rig.files().open(call, node, O_RDONLY)), EINTR);
    rig.files().end_call(call);
  }
  EXPECT_EQ(rig.blobs(), Lines());
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
}

TEST(Fetch, FailsAtOnceBehindABlockedRename) {
  Rig rig([](spool::Options& options) { options.stall_timeout = std::chrono::hours(1); });
  must(rig.store("a", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"b"}});
  must(rig.rename("a", "b"));
  EXPECT_EQ(code_of(rig.read("b")), EIO);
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

TEST(Space, AFileLargerThanTheLimitFailsWithoutWaitingAndIsHeld) {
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

TEST(Previews, ALargeDraftIsOfferedUntilItIsHeld) {
  Rig rig;
  spool::Handle* const handle = must(rig.open("f", O_WRONLY | O_CREAT));
  must(rig.write(handle, 0, noise(9 * kMiB + 1)));
  const auto await_previews = [&](size_t count) {
    EXPECT_TRUE(comes_true([&] { return rig.outbox().previews().size() == count; }));
    return rig.outbox().previews();
  };
  EXPECT_EQ(rig.outbox().preview_blocks(await_previews(1).at(0).version, 2, 100).size(), 7U);
  must(rig.close(handle, {.ended_badly = "was killed by signal 9", .involved = true}));
  EXPECT_TRUE(await_previews(0).empty());
}

bool start_is_cached(const Fd& file) {
  void* const page = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, file.get(), 0);
  unsigned char flags = 0;
  EXPECT_EQ(::mincore(page, 1, &flags), 0);
  ::munmap(page, 1);
  return (flags & 1) != 0;
}

TEST(Previews, ADraftThatCannotBeSentLeavesThePageCacheAndStillArrives) {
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
