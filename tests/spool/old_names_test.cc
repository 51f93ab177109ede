// `forget --older-than` and `receipt_lifetime`, which share their pass.

#include <thread>

#include "rig.h"

namespace penstock::testing {
namespace {

/// Divides what a test has done so far from what it does next.
class Watershed {
 public:
  Watershed() {
    std::this_thread::sleep_for(kMargin);
    at_ = steady_time();
    std::this_thread::sleep_for(kMargin);
  }
  Duration age() const { return steady_time() - at_; }

 private:
  static constexpr Duration kMargin = std::chrono::milliseconds(200);
  Instant at_;
};

uint64_t forget_older(Rig& rig, Duration age = {}, const std::string& path = "") {
  return must(rig.admin().forget_older_than(rig.caller, path, age));
}

Lines those_listed(Rig& rig, Lines paths) {
  std::erase_if(paths, [&](const std::string& path) { return !rig.stat(path); });
  return paths;
}

TEST(OldNames, GoWithTheirDirectoriesInOnePassAndStayAtTheDestination) {
  Rig rig;
  must(rig.mkdir("a"));
  must(rig.mkdir("a/b"));
  for (int i = 0; i < 150; ++i) must(rig.store(fmt::format("a/b/{}", i), "data"));
  must(rig.link("a/b/0", "hard"));
  must(rig.symlink("hard", "soft"));
  ASSERT_TRUE(rig.delivers());
  const Lines history = rig.destination.history();
  const Watershed watershed;
  EXPECT_EQ(forget_older(rig, std::chrono::hours(1)), 0U);
  EXPECT_EQ(forget_older(rig, watershed.age()), 152U);
  EXPECT_EQ(those_listed(rig, {"a", "hard", "soft"}), Lines());
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), history);
  EXPECT_EQ(rig.arrived("a/b/149"), "data");
}

TEST(OldNames, AgeCountsFromTheDeliveryOrALaterChange) {
  Rig rig;
  must(rig.mkdir("d"));
  for (const char* path : {"d/old", "rewritten", "before"}) must(rig.store(path, "data"));
  ASSERT_TRUE(rig.delivers());
  must(rig.store("late", "data"));
  const Watershed watershed;
  must(rig.store("rewritten", "anew"));
  must(rig.rename("before", "renamed"));
  must(rig.mkdir("young"));
  must(rig.symlink("late", "d/link"));
  ASSERT_TRUE(rig.delivers());
  const int64_t changed_ns = must(rig.stat("d")).attributes.mtime_ns;

  EXPECT_EQ(forget_older(rig, watershed.age(), "late"), 0U);
  EXPECT_EQ(forget_older(rig, watershed.age()), 1U);
  EXPECT_EQ(those_listed(rig, {"d/old", "d/link", "late", "rewritten", "renamed", "young"}),
            (Lines{"d/link", "late", "rewritten", "renamed", "young"}));
  EXPECT_EQ(must(rig.stat("d")).attributes.mtime_ns, changed_ns);
}

TEST(OldNames, WhatIsUndeliveredOpenOrBeingMovedStays) {
  Rig rig;
  must(rig.mkdir("d"));
  for (const char* path : {"d/f", "open", "done"}) must(rig.store(path, "data"));
  ASSERT_TRUE(rig.delivers());
  spool::Handle* const reader = must(rig.open("open", O_RDONLY));
  rig.destination.set({.refused = {"blocked", "moved"}});
  must(rig.store("blocked", "data"));
  must(rig.rename("d", "moved"));
  rig.store_killed("held", "half");
  EXPECT_FALSE(rig.delivers());
  must(rig.store("queued", "data"));
  must(rig.mkdir("unsent"));

  EXPECT_EQ(forget_older(rig), 1U);
  const Lines kept = {"moved/f", "open", "blocked", "held", "queued", "unsent"};
  EXPECT_EQ(those_listed(rig, kept), kept);
  must(rig.close(reader));
}

TEST(OldNames, OnlyTheCallersOwnGoAndOnlyUnderThePath) {
  Rig rig;
  must(rig.store("roots", "data"));
  rig.call.as = {1234, 1234};
  must(rig.mkdir("d"));
  for (const char* path : {"d/f", "beside"}) must(rig.store(path, "data"));
  ASSERT_TRUE(rig.delivers());
  rig.caller.user = rig.call.as;
  EXPECT_EQ(code_of(rig.admin().forget_older_than(rig.caller, "roots", {})), ENOENT);
  EXPECT_EQ(forget_older(rig, {}, "d"), 1U);
  EXPECT_EQ(those_listed(rig, {"roots", "d", "beside"}), (Lines{"roots", "beside"}));
  EXPECT_EQ(forget_older(rig), 1U);
  EXPECT_EQ(those_listed(rig, {"roots", "beside"}), Lines{"roots"});
}

TEST(OldNames, ThoseOfAStrictWaitStayWhereverTheyAreMoved) {
  Rig rig;
  for (const char* path : {"run", "run/sub"}) must(rig.mkdir(path));
  for (const char* path : {"run/f", "run/sub/gone", "other"}) must(rig.store(path, "data"));
  ASSERT_TRUE(rig.delivers());
  auto wait = must(rig.admin().wait_strictly(rig.caller, {"run"}));
  must(rig.rename("run/sub", "out"));
  must(rig.remove("run/f"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"out/gone"}});

  EXPECT_EQ(forget_older(rig), 1U);
  const spool::WaitReport report = must(wait->poll(std::chrono::seconds(60)));
  ASSERT_EQ(report.failures.size(), 1U);
  EXPECT_EQ(report.failures[0].path, "out/gone");
  wait.reset();
  EXPECT_EQ(forget_older(rig), 1U);
  EXPECT_EQ(those_listed(rig, {"run", "out", "other"}), Lines());
}

TEST(ReceiptLifetime, SparesDirectoriesWhileAPutIsUnderWay) {
  Rig rig([](spool::Options& options) { options.receipt_lifetime = std::chrono::milliseconds(1); });
  const std::unique_ptr<spool::Jobs> put = rig.admin().jobs(rig.caller);
  must(rig.mkdir("d"));
  must(rig.store("d/f", "data"));
  must(rig.store("last", "data"));
  ASSERT_TRUE(rig.delivers());
  for (int tries = 0; tries < 3000 && !those_listed(rig, {"d/f", "last"}).empty(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(those_listed(rig, {"d", "d/f", "last"}), Lines{"d"});
  EXPECT_EQ(rig.arrived("d/f"), "data");
}

}  // namespace
}  // namespace penstock::testing
