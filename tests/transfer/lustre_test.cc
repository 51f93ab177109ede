// Where the sync of a directory reaches no disk. The file system here only claims to be Lustre, so this shows
// which calls are made, and not what Lustre does with them.

#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

class Lustre : public Rig {
 protected:
  Lustre() { export_options().allow_delete = true; }

  /// Whether the request's last call is the first sync of a new file in `directory`.
  bool ends_by_syncing_new_file(const Work& work, const std::string& directory) {
    const Tap tap({.file_system = FileSystemKind::lustre});
    EXPECT_TRUE(done(work));
    return tap.calls().back().starts_with("sync " + join_path(there(directory), kTemporaryPrefix));
  }
};

TEST_F(Lustre, AFileIsSyncedAgainAfterItsRenameAndAChangeOfAttributes) {
  receiver();
  for (const size_t bytes : {size_t{10}, 3 * kMiB}) {
    const Tap tap({.file_system = FileSystemKind::lustre});
    ASSERT_TRUE(done(file("f", std::string(bytes, 'x'), 0640)));
    const Paths calls = tap.calls();
    EXPECT_EQ(Paths(std::ranges::find(calls, "rename f"), calls.end()),
              (Paths{"rename f", "sync " + there(), "chmod " + there("f"), "sync " + there("f")}));
    EXPECT_EQ(mode_there("f"), 0640);
  }
}

TEST_F(Lustre, AFileIsNotConfirmedIfThatSyncFails) {
  const Tap tap({.on_sync = [&](const std::string& path) { return path == there("f") ? EIO : 0; },
                 .file_system = FileSystemKind::lustre});
  const spool::Outcome outcome = run(file("f", "content"));
  EXPECT_EQ(outcome.kind, Kind::refused);
  EXPECT_TRUE(outcome.maybe_done);
}

TEST_F(Lustre, EveryOtherChangeOfANameIsFollowedByTheSyncOfAFileWhichThenGoes) {
  const Work work = file("top/f", "content");
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(ends_by_syncing_new_file(named(OperationKind::directory, "top/d", S_IFDIR | 0755), "top"));
  EXPECT_TRUE(
      ends_by_syncing_new_file(named(OperationKind::rename, "top/e", S_IFDIR | 0755, "top/d"), "top"));
  EXPECT_TRUE(ends_by_syncing_new_file(named(OperationKind::symlink, "top/s", S_IFLNK | 0777, "f"), "top"));
  EXPECT_TRUE(ends_by_syncing_new_file(about(work, OperationKind::link, "top/g", "top/f"), "top"));
  EXPECT_TRUE(ends_by_syncing_new_file(about(work, OperationKind::rename, "top/e/g", "top/g"), "top/e"));
  EXPECT_TRUE(ends_by_syncing_new_file(about(work, OperationKind::remove, "top/f"), "top"));
  EXPECT_EQ(listing(), (Paths{"top", "top/e", "top/e/g", "top/s"}));
}

}  // namespace
}  // namespace penstock::testing
