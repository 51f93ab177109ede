// Which directories above a file are synced before it is confirmed, however deep it lies.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

/// The export has a file, delivered, at the bottom of a chain of directories.
class Ancestors : public Rig {
 protected:
  static constexpr int kDepth = 40;

  static std::string level(int depth) {
    std::string path;
    for (int index = 0; index < depth; ++index) path = join_path(path, "d");
    return path;
  }

  void SetUp() override {
    struct statx status{};
    ASSERT_EQ(::statx(AT_FDCWD, there().c_str(), 0, STATX_BTIME, &status), 0);
    if ((status.stx_mask & STATX_BTIME) == 0) GTEST_SKIP() << "needs a file system with times of birth";
    export_options().allow_delete = true;
    ASSERT_TRUE(done(file(level(kDepth) + "/first", "content")));
  }

  /// The ancestors that are synced for one more file at the bottom.
  Paths synced_for_a_file() {
    const Tap tap;
    EXPECT_TRUE(done(file(level(kDepth) + "/next", "content")));
    Paths synced;
    for (const std::string& call : tap.calls()) {
      if (call.starts_with("sync ") && !is_within(call.substr(5), there(level(kDepth)))) {
        synced.push_back(call.substr(5));
      }
    }
    return synced;
  }

  void move(const std::string& from, const std::string& to) const {
    ASSERT_EQ(std::rename(there(from).c_str(), there(to).c_str()), 0);
  }
};

TEST_F(Ancestors, AreSyncedOnlyOnce) { EXPECT_EQ(synced_for_a_file(), Paths{}); }

TEST_F(Ancestors, AreNotSyncedAgainBecauseAnotherDirectoryMovesOrGoes) {
  ASSERT_TRUE(done(named(OperationKind::directory, "a", S_IFDIR | 0755)));
  ASSERT_TRUE(done(named(OperationKind::rename, "b", S_IFDIR | 0755, "a")));
  ASSERT_TRUE(done(named(OperationKind::remove, "b", S_IFDIR | 0755)));
  EXPECT_EQ(synced_for_a_file(), Paths{});
}

TEST_F(Ancestors, OneThatSomebodyHasReplacedIsSyncedAtAnyDepth) {
  for (int depth = 1; depth < kDepth; ++depth) {
    const std::string aside = fmt::format("aside{}", depth);
    move(level(depth), aside);
    ASSERT_EQ(::mkdir(there(level(depth)).c_str(), 0755), 0);
    move(aside + "/d", level(depth + 1));
    EXPECT_EQ(synced_for_a_file(), (Paths{there(level(depth - 1)), there(level(depth))}));
  }
}

TEST_F(Ancestors, OneThatWasMovedAwayAndBackIsSyncedAgain) {
  ASSERT_TRUE(done(named(OperationKind::rename, "away", S_IFDIR | 0755, level(20))));
  move("away", level(20));
  EXPECT_EQ(synced_for_a_file(), Paths{there(level(19))});
}

TEST_F(Ancestors, OneThatHasBecomeASymbolicLinkIsNotFollowed) {
  move(level(20), level(19) + "/real");
  ASSERT_EQ(::symlink("real", there(level(20)).c_str()), 0);
  EXPECT_TRUE(refused(file(level(kDepth) + "/next", "content"), ELOOP));
}

}  // namespace
}  // namespace penstock::testing
