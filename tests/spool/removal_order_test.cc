// Removals come after the data that takes their place.

#include <algorithm>

#include "rig.h"

namespace penstock::testing {
namespace {

void make_checkpoint(Rig& rig, const std::string& directory) {
  must(rig.mkdir(directory));
  must(rig.store(directory + "/fast", directory));
  must(rig.store(directory + "/slow", directory));
  must(rig.store(directory + "/_SUCCESS", ""));
  rig.enqueue();
}

void remove_checkpoint(Rig& rig, const std::string& directory) {
  for (const char* const text : {"/slow", "/_SUCCESS", "/fast", ""}) must(rig.remove(directory + text));
}

/// The destination has checkpoint 1, and a part of 2.
void outrun(Rig& rig) {
  make_checkpoint(rig, "1");
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.slow = {"slow"}});
  make_checkpoint(rig, "2");
  ASSERT_TRUE(rig.delivers({"2/fast"}));
}

TEST(Removal, WaitsForTheSameUsersEarlierChangesOnly) {
  Rig rig;
  for (const uint32_t uid : {1001, 1002}) {
    rig.call.as = {uid, uid};
    must(rig.store(std::to_string(uid), "old"));
  }
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.slow = {"slow", "later"}});
  must(rig.store("slow", "new"));
  must(rig.remove("1002"));
  rig.call.as = {1001, 1001};
  must(rig.remove("1001"));
  must(rig.store("later", "new"));
  rig.send_what_can_go();
  EXPECT_TRUE(comes_true([&] { return !rig.has_arrived("1001"); }));
  EXPECT_TRUE(rig.has_arrived("1002"));
  EXPECT_EQ(rig.summary().waiting.at(0).cause, "its removal waits for slow");

  EXPECT_EQ(must(rig.admin().publish(rig.caller, "1002")), 1U);
  EXPECT_TRUE(comes_true([&] { return !rig.has_arrived("1002"); }));
}

TEST(Removal, ByRootWaitsForWhatRootHasGivenAway) {
  Rig rig;
  must(rig.store("old", "x"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.slow = {"slow"}});
  must(rig.store("slow", "x"));
  must(rig.fs().set_attributes(rig.call, must(rig.stat("slow")).node, {.uid = 1001}));
  must(rig.remove("old"));
  rig.send_what_can_go();
  EXPECT_EQ(rig.summary().waiting.at(0).cause, "its removal waits for slow");
}

TEST(Removal, IsNotDelayedByWhatIsHeldOrBlocked) {
  Rig rig;
  must(rig.store("old", "x"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"d"}});
  must(rig.mkdir("d"));
  must(rig.store("d/f", "x"));
  rig.store_killed("held", "half");
  must(rig.store("DONE", ""));
  must(rig.remove("old"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_FALSE(rig.has_arrived("old"));
}

TEST(Removal, ThatTheExportIgnoresWaitsForNothing) {
  Rig rig;
  rig.destination.set({.allow_delete = false, .slow = {"slow"}});
  must(rig.mkdir("d"));
  must(rig.store("d/old", "x"));
  ASSERT_TRUE(rig.delivers());
  must(rig.store("slow", "x"));
  must(rig.remove("d/old"));
  EXPECT_TRUE(rig.delivers({"d"}));
}

TEST(Removal, PassesItsWaitOnWhenWhatItAwaitsIsCancelledAlsoAcrossARestart) {
  Rig rig;
  must(rig.store("1", "x"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.connected = false});
  must(rig.store("2", "x"));
  must(rig.remove("1"));
  must(rig.store("3", "x"));
  must(rig.remove("2"));
  rig.kill();
  rig.destination.set({.slow = {"3"}});
  rig.start();
  rig.send_what_can_go();
  EXPECT_TRUE(rig.has_arrived("1"));
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file 1", "file 3", "remove 1"}));
}

TEST(Checkpoints, OneThatIsPartlySentIsFinishedAndTheOthersAreCancelled) {
  Rig rig;
  outrun(rig);
  remove_checkpoint(rig, "1");
  for (const int number : {3, 4}) {
    make_checkpoint(rig, std::to_string(number));
    ASSERT_TRUE(rig.delivers({fmt::format("{}/fast", number)}));
    remove_checkpoint(rig, std::to_string(number - 1));
  }
  rig.stop();
  rig.destination.set({});
  rig.start();
  EXPECT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.did_in_order("file 2/slow", "file 2/_SUCCESS"));
  EXPECT_TRUE(rig.did_in_order("file 2/_SUCCESS", "remove 1/fast"));
  EXPECT_TRUE(rig.did_in_order("file 4/_SUCCESS", "remove 2/fast"));
  EXPECT_EQ(std::ranges::count(rig.destination.history(), "file 3/slow"), 0);
  EXPECT_EQ(std::ranges::count(rig.destination.history(), "file 3/_SUCCESS"), 0);
  EXPECT_FALSE(rig.has_arrived("3"));
}

TEST(Checkpoints, NoneIsFinishedAtThePriceOfAWrite) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 64 * kKiB; });
  outrun(rig);
  remove_checkpoint(rig, "2");
  must(rig.store("large", std::string(64 * kKiB, 'x')));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(std::ranges::count(rig.destination.history(), "file 2/_SUCCESS"), 0);
}

TEST(Checkpoints, AFileThatIsRemovedAloneIsStillCancelled) {
  Rig rig;
  outrun(rig);
  must(rig.store("2/mistake", "x"));
  must(rig.remove("2/mistake"));
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  for (const std::string& done : rig.destination.history())
    EXPECT_EQ(done.find("mistake"), std::string::npos);
}

TEST(Checkpoints, OneFileThatIsReplacedWhileOnItsWayArrivesFirst) {
  Rig rig;
  rig.destination.set({.slow = {"state"}});
  for (const char* const content : {"1", "2", "3"}) {
    must(rig.store("t", content));
    must(rig.rename("t", "state"));
    rig.enqueue();
    ASSERT_TRUE(comes_true([&] { return rig.destination.attempts() == 1; }));
  }
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file state", "file state"}));
  EXPECT_EQ(rig.arrived("state"), "3");
}

}  // namespace
}  // namespace penstock::testing
