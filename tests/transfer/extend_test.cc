// A live file grows in place.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <string>

#include "base/digest.h"
#include "base/units.h"
#include "block_work.h"
#include "rig.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

class Extending : public Rig {
 protected:
  void SetUp() override {
    ASSERT_TRUE(done(file("f", earlier)));
    // Open, so that no other file gets its inode number.
    follower_ = must(open_path(there("f"), O_RDONLY));
  }
  Work extension(const std::string& from, const std::string& to) {
    Work work = file("f", to);
    work.operation.extends = SentContent{from.size(), kSomeTimeNs, digest_of(from)};
    work.operation.precondition = Precondition{{*work.operation.extends}, std::nullopt};
    return work;
  }
  bool is_same_file() const {
    struct stat followed{};
    return ::fstat(follower_.get(), &followed) == 0 &&
           status_of(there("f")).value().st_ino == followed.st_ino;
  }

  const std::string later = noise(2 * kMiB + 99);
  const std::string earlier = later.substr(0, kMiB + 77);

 private:
  Fd follower_;
};

TEST_F(Extending, TheFileGrowsInPlaceByItsLastBlocksAndIsSynced) {
  const Tap tap;
  std::string before = earlier;
  // To the end of a block, from there, by nothing, and by zeros.
  for (const std::string& next : {later.substr(0, 2 * kMiB), later, later, later + std::string(kMiB, '\0')}) {
    const uint64_t sent_before = source().sent_bytes();
    ASSERT_TRUE(done(extension(before, next)));
    EXPECT_TRUE(holds("f", next));
    EXPECT_TRUE(is_same_file());
    EXPECT_EQ(source().sent_bytes() - sent_before, next.size() - round_down(before.size(), kBlockBytes));
    before = next;
  }
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + there("f")), 4);
  EXPECT_EQ(to_ns(status_of(there("f"))->st_mtim), kSomeTimeNs);
  EXPECT_EQ(listing(), Paths{"f"});
}

TEST_F(Extending, AFailedSyncIsNoDeliveryAndAReplayIsHarmless) {
  const Work work = extension(earlier, later);
  {
    const Tap tap({.on_sync = [&](const std::string& path) { return path == there("f") ? EIO : 0; }});
    EXPECT_TRUE(refused(work, EIO));
    EXPECT_TRUE(await(work.operation.id).maybe_done);
  }
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(retry(work).kind, Kind::done);
    EXPECT_TRUE(holds("f", later));
    EXPECT_TRUE(is_same_file());
  }
}

TEST_F(Extending, AHalfDoneAttemptIsCompleted) {
  // A power cut has left zeros before the part that reached the disk.
  overwrite_at(there("f"), kMiB + 8 * kKiB, later.substr(kMiB + 8 * kKiB, 100));
  EXPECT_EQ(retry(extension(earlier, later)).kind, Kind::done);
  EXPECT_TRUE(holds("f", later));
  EXPECT_TRUE(is_same_file());
}

TEST_F(Extending, AForeignFileIsNotWrittenButRefusedOrReplaced) {
  for (const std::string& foreign : {std::string(earlier).replace(5, 3, "rot"), earlier + "theirs",
                                     later + "theirs", std::string("short")}) {
    write_file(there("f"), foreign);
    ASSERT_EQ(::link(there("f").c_str(), there("theirs").c_str()), 0);
    Work work = extension(earlier, later);
    EXPECT_TRUE(refused(work, EEXIST));
    EXPECT_TRUE(holds("f", foreign));
    work.operation.precondition.reset();
    EXPECT_TRUE(done(work));
    EXPECT_TRUE(holds("f", later));
    EXPECT_TRUE(holds("theirs", foreign));
    ASSERT_EQ(::unlink(there("theirs").c_str()), 0);
  }
  ASSERT_EQ(::unlink(there("f").c_str()), 0);
  EXPECT_TRUE(done(extension(earlier, later)));
  EXPECT_TRUE(holds("f", later));
  EXPECT_EQ(listing(), Paths{"f"});
}

// A second name, as above, is reason enough not to write to a file. Here only its content can tell.
TEST_F(Extending, AFileThatDiffersInAnEarlierBlockIsReplacedWhole) {
  overwrite_at(there("f"), 5, "rot");
  Work work = extension(earlier, later);
  work.operation.precondition.reset();
  EXPECT_TRUE(done(work));
  EXPECT_TRUE(holds("f", later));
  EXPECT_FALSE(is_same_file());
}

TEST_F(Extending, AFileWithAForeignEndIsReplacedWhole) {
  overwrite_at(there("f"), earlier.size(), "theirs");
  Work work = extension(earlier, later);
  work.operation.precondition.reset();
  EXPECT_TRUE(done(work));
  EXPECT_TRUE(holds("f", later));
  EXPECT_FALSE(is_same_file());
}

TEST_F(Extending, ADamagedTailIsNotAppended) {
  const Work work = extension(earlier, later);
  overwrite_at(local_path(work), 2 * kMiB, "rot");
  EXPECT_EQ(run(work).kind, Kind::damaged);
  EXPECT_TRUE(holds("f", earlier));
}

TEST_F(Extending, AnExportThatForbidsOverwritingRefusesIt) {
  export_options().overwrite = false;
  restart_receiver();
  run_until([&] { return !receiver().status().senders.empty() && source().sender->status().connected; });
  EXPECT_TRUE(refused(extension(earlier, later), EEXIST));
  EXPECT_TRUE(holds("f", earlier));
}

}  // namespace
}  // namespace penstock::testing
