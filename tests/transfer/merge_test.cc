// The rename of a directory onto one that the export has kept.

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>

#include "base/path.h"
#include "base/patterns.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

class Merging : public Rig {
 protected:
  void plant(const std::string& path, std::string_view content) {
    must(make_directories(there(parent_of(path)), 0755));
    write_file(there(path), content);
  }
  void plant_link(const std::string& path, const std::string& target) {
    ASSERT_EQ(::symlink(target.c_str(), there(path).c_str()), 0);
  }
  void date(const std::string& path, time_t seconds) {
    const std::array times = {timespec{seconds, 0}, timespec{seconds, 0}};
    ASSERT_EQ(::utimensat(AT_FDCWD, there(path).c_str(), times.data(), AT_SYMLINK_NOFOLLOW), 0);
  }
  Work merge(const std::string& from = "new", const std::string& to = "old") {
    Work work = named(OperationKind::rename, to, S_IFDIR | 0750, from);
    work.operation.merge_last = {"DONE", "*.done"};
    return work;
  }
  void plant_runs() {
    for (const char* path : {"old/kept", "old/top", "old/sub/kept", "old/sub/inner"}) plant(path, "old");
    for (const char* path : {"new/DONE", "new/top", "new/sub/inner", "new/sub/sub.done", "new/fresh/f"})
      plant(path, "new");
    plant_link("new/sub/link", "../top");
  }
  void expect_merged_runs() {
    EXPECT_EQ(listing(),
              (Paths{"old", "old/DONE", "old/fresh", "old/fresh/f", "old/kept", "old/sub", "old/sub/inner",
                     "old/sub/kept", "old/sub/link", "old/sub/sub.done", "old/top"}));
    for (const char* path : {"old/kept", "old/sub/kept"}) EXPECT_TRUE(holds(path, "old"));
    for (const char* path : {"old/top", "old/sub/inner"}) EXPECT_TRUE(holds(path, "new"));
  }
};

/// Whether `calls` has these, in this order.
::testing::AssertionResult has_in_order(const Paths& calls, const Paths& wanted) {
  auto at = calls.begin();
  for (const std::string& call : wanted) {
    at = std::find(at, calls.end(), call);
    if (at == calls.end())
      return ::testing::AssertionFailure()
             << call << " is out of place in " << ::testing::PrintToString(calls);
  }
  return ::testing::AssertionSuccess();
}

TEST_F(Merging, OnlyARenameThatAsksForItMerges) {
  plant_runs();
  const Paths before = listing();
  EXPECT_TRUE(refused(named(OperationKind::rename, "old", S_IFDIR | 0755, "new"), ENOTEMPTY));
  EXPECT_EQ(listing(), before);
  Work without_markers = merge();
  without_markers.operation.merge_last->clear();
  ASSERT_EQ(::chmod(there("new/sub").c_str(), 0711), 0);
  ASSERT_TRUE(done(without_markers));
  expect_merged_runs();
  EXPECT_EQ(mode_there("old"), 0750);
  EXPECT_EQ(mode_there("old/sub"), 0711);
  EXPECT_EQ(to_ns(status_of(there("old"))->st_mtim), without_markers.operation.attributes.mtime_ns);
  EXPECT_TRUE(done(without_markers));
}

TEST_F(Merging, DataIsDurableBeforeLinksAndLinksBeforeMarkers) {
  plant_runs();
  const Tap tap;
  ASSERT_TRUE(done(merge()));
  const std::string top = "sync " + there("old");
  const std::string sub = "sync " + there("old/sub");
  EXPECT_TRUE(has_in_order(tap.calls(), {"rename top", top, "rename fresh", top, "rename link"}));
  EXPECT_TRUE(has_in_order(
      tap.calls(), {"rename inner", sub, "rename link", sub, "rename sub.done", sub, "rename DONE", top}));
}

TEST_F(Merging, TheNewestMarkerIsTheLastHoweverManyThereAre) {
  plant("old/x.done/kept", "old");
  for (int i = 0; i < 1100; ++i) {
    plant(fmt::format("new/{}.done", i), "");
    date(fmt::format("new/{}.done", i), 5000 - i);
  }
  plant("new/x.done/inside", "new");
  date("new/x.done", 4998);
  const Tap tap;
  ASSERT_TRUE(done(merge()));
  EXPECT_TRUE(has_in_order(
      tap.calls(), {"rename 1099.done", "rename 3.done", "rename inside", "rename 1.done", "rename 0.done"}));
  EXPECT_EQ(listing().size(), 1104U);
}

TEST_F(Merging, CutShortAtAnySyncItShowsNoEarlyMarkerAndGoesOn) {
  int cuts = 0;
  for (bool is_cut = true; is_cut; ++cuts) {
    ASSERT_LT(cuts, 100);
    std::filesystem::remove_all(there("old"));
    plant_runs();
    ASSERT_TRUE(done(named(OperationKind::directory, "new", S_IFDIR | 0755)));  // Both ends have started.
    const Work work = merge();
    {
      std::atomic<int> syncs = 0;
      const Tap tap({.on_sync = [&](const std::string&) { return syncs++ >= cuts ? EIO : 0; }});
      is_cut = run(work).kind != Kind::done;
    }
    if (status_of(there("old/DONE"))) {
      EXPECT_TRUE(status_of(there("old/sub/sub.done")) && status_of(there("old/fresh/f")));
    }
    ASSERT_TRUE(done(work));
    expect_merged_runs();
  }
  EXPECT_GT(cuts, 10);
}

TEST_F(Merging, AClashOfTypesIsRefusedBeforeAnythingMoves) {
  export_options().allow_delete = true;
  plant_runs();
  plant("new/sub/clash", "file");
  must(make_directories(there("old/sub/clash"), 0755));
  const Paths before = listing();
  Work work = merge();
  work.operation.replaces_removed = true;
  EXPECT_TRUE(refused(work, EISDIR));
  EXPECT_TRUE(mentions(run(work).error.message, "at old/sub/clash: a directory has that name"));
  EXPECT_EQ(listing(), before);
}

TEST_F(Merging, NoLinkIsFollowedAndNoDirectoryJoinsItsParent) {
  must(make_directories(scratch / "outside", 0755));
  plant("old/kept", "old");
  plant_link("old/sub", scratch / "outside");
  plant("new/sub/f", "new");
  EXPECT_TRUE(refused(merge(), ENOTDIR));
  EXPECT_TRUE(std::filesystem::is_empty(scratch / "outside"));
  EXPECT_TRUE(refused(merge("new/sub", "new"), ENOTEMPTY));
  EXPECT_TRUE(holds("new/sub/f", "new"));
}

TEST_F(Merging, WithoutOverwriteOnlyTheSameContentIsReplaced) {
  export_options().overwrite = false;
  plant_runs();
  const Paths before = listing();
  EXPECT_TRUE(refused(merge(), EEXIST));
  EXPECT_EQ(listing(), before);
  EXPECT_TRUE(holds("old/top", "old"));
  for (const char* path : {"old/top", "old/sub/inner"}) plant(path, "new");
  plant_link("old/sub/link", "../top");
  const Tap tap({.plain_file_system = true});
  ASSERT_TRUE(done(merge()));
  expect_merged_runs();
}

TEST_F(Merging, HardLinksAndLeftoversDoNotKeepTheSource) {
  plant("old/f", "both");
  plant(fmt::format("new/{}left", kTemporaryPrefix), "");
  ASSERT_EQ(::link(there("old/f").c_str(), there("new/f").c_str()), 0);
  ASSERT_TRUE(done(merge()));
  EXPECT_EQ(listing(), (Paths{"old", "old/f"}));
}

TEST_F(Merging, ADirectoryThatIsFilledUnderAHiddenNameIsAnOrdinaryOne) {
  const std::string hidden = ".penstock-tmp.0123abcd-77";
  ASSERT_TRUE(done(named(OperationKind::directory, "p/" + hidden, S_IFDIR | 0755)));
  ASSERT_TRUE(done(file("p/" + hidden + "/f", "new")));
  plant("p/old/kept", "old");
  ASSERT_TRUE(done(merge("p/" + hidden, "p/old")));
  EXPECT_EQ(listing(), (Paths{"p", "p/old", "p/old/f", "p/old/kept"}));
}

TEST(MergeOnTheWire, PatternsAreBounded) {
  wire::Request request{.id = 1, .action = wire::Action::rename};
  request.merge_last.emplace(kMaxMarkerPatterns, std::string(kMaxNameBytes, '*'));
  EXPECT_LE(wire::encode(request).size(), wire::encoded_size_bound(request));
  EXPECT_EQ(std::get<wire::Request>(must(wire::decode(wire::encode(request), 0)).at(0)).merge_last,
            request.merge_last);
  request.merge_last->emplace_back("one more");
  EXPECT_EQ(code_of(wire::decode(wire::encode(request), 0)), EPROTO);
}

}  // namespace
}  // namespace penstock::testing
