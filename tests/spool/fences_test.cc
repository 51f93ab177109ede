// The spool's half of the fence between receivers.

#include "rig.h"

namespace penstock::testing {
namespace {

/// Leaves the upload of `path` unanswered by the first receiver, and that receiver away.
void leave_unanswered(Rig& rig, const std::string& path) {
  rig.destination.detach();
  must(rig.store(path, "old"));
  spool::Outbox& outbox = rig.outbox();
  outbox.meet({.id = "first", .address = "here", .capabilities = Capabilities::own()});
  outbox.set_peer_state(spool::PeerState::connected, "");
  const auto hurry = must(rig.admin().wait(rig.caller, {path}));
  std::vector<spool::Operation> taken;
  ASSERT_TRUE(comes_true([&] { return !(taken = outbox.take()).empty(); }));
  outbox.set_peer_state(spool::PeerState::absent, "");
  outbox.finish(taken.at(0).id, {});
}

TEST(Fences, AnotherReceiverFencesWhatWentUnansweredBeforeAnythingIsSent) {
  Rig rig;
  leave_unanswered(rig, "f");
  const std::string writer_id = rig.outbox().writer("here").id;
  must(rig.store("f", "new"));
  rig.destination.set({.receiver_id = "second"});
  rig.stop();
  rig.start();
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history().front(), "fence f");
  EXPECT_EQ(rig.destination.history().back(), "file f");
  EXPECT_NE(rig.outbox().writer("here").id, writer_id);
}

TEST(Fences, TheSameReceiverNeedsNoneAndKeepsItsTemporaries) {
  Rig rig;
  leave_unanswered(rig, "f");
  const std::string writer_id = rig.outbox().writer("here").id;
  rig.stop();
  rig.start();
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), Lines{"file f"});
  EXPECT_EQ(rig.outbox().writer("here").id, writer_id);
}

TEST(Fences, TheTemporaryOfASupersededVersionIsRemovedAtTheSameReceiverToo) {
  Rig rig;
  leave_unanswered(rig, "f");
  rig.stop();
  rig.destination.set({.connected = false});
  rig.start();
  must(rig.store("f", "new"));
  rig.destination.set({});
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"fence f", "file f"}));
}

TEST(Fences, AWelcomeFromAStalledReceiverDoesNotEndItsAttempts) {
  Rig rig;
  leave_unanswered(rig, "f");
  must(rig.admin().set_paused(rig.caller, true));
  rig.outbox().meet(
      {.id = "first", .address = "here", .capabilities = Capabilities::own(), .has_earlier_work = true});
  rig.outbox().set_peer_state(spool::PeerState::connected, "");
  ASSERT_TRUE(comes_true([&] { return rig.report("f").state == FileState::queued; }));
  std::this_thread::sleep_for(
      std::chrono::milliseconds(100));  // For a round of the dispatcher, which shows nowhere.
  rig.destination.set({.receiver_id = "second"});
  rig.stop();
  rig.start();
  must(rig.admin().set_paused(rig.caller, false));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history().front(), "fence f");
}

TEST(Fences, OneThatMustWaitHoldsUpOnlyItsOwnName) {
  Rig rig;
  leave_unanswered(rig, "f");
  rig.destination.set({.receiver_id = "second", .busy = {"f"}});
  rig.stop();
  rig.start();
  must(rig.store("other", "data"));
  EXPECT_TRUE(rig.delivers({"other"}));
  EXPECT_TRUE(comes_true([&] { return !rig.summary().problems.empty(); }));
  EXPECT_EQ(rig.arrived("f"), "(absent)");
  rig.destination.set({.receiver_id = "second"});
  EXPECT_TRUE(rig.delivers());
}

TEST(Fences, AnIdleSpoolTakesANewWriterIdAtEachStart) {
  Rig rig;
  const std::string spool_id = rig.outbox().spool_id();
  const std::string writer_id = rig.outbox().writer("here").id;
  rig.stop();
  rig.start();
  EXPECT_EQ(rig.outbox().spool_id(), spool_id);
  EXPECT_NE(rig.outbox().writer("here").id, writer_id);
}

}  // namespace
}  // namespace penstock::testing
