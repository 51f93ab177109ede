// What reaches the destination, in which order, and what `wait` says about it.

#include "rig.h"

namespace penstock::testing {
namespace {

TEST(Settling, ATemporaryNameNeverReachesTheDestination) {
  Rig rig;
  must(rig.store(".f.Ab12Cd", "data"));
  must(rig.rename(".f.Ab12Cd", "f"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), Lines{"file f"});
}

TEST(Settling, AFileGoesWithoutAWait) {
  Rig rig([](spool::Options& options) { options.settle = {}; });
  must(rig.store("f", "data"));
  EXPECT_TRUE(comes_true([&] { return rig.report("f").state == FileState::delivered; }));
  EXPECT_EQ(rig.arrived("f"), "data");
}

TEST(Settling, RemovingAnUnsentFileCancelsIt) {
  Rig rig;
  must(rig.store("f", "data"));
  must(rig.remove("f"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), Lines{});
}

TEST(Settling, UnlinkAndCreateIsOneReplacement) {
  Rig rig;
  must(rig.store("f", "old"));
  ASSERT_TRUE(rig.delivers());
  must(rig.remove("f"));
  must(rig.store("f", "new"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file f", "file f"}));
}

TEST(Settling, AnEditorsBackupNameNeverAppears) {
  Rig rig;
  must(rig.store("f", "old"));
  ASSERT_TRUE(rig.delivers());
  must(rig.rename("f", "f~"));
  must(rig.store("f", "new"));
  must(rig.remove("f~"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file f", "remove f", "file f"}));
}

TEST(Settling, ADirectorysAttributesGoLast) {
  Rig rig;
  must(rig.mkdir("d"));
  must(rig.fs().set_attributes(rig.call, must(rig.stat("d")).node, {.mtime_ns = 1}));
  must(rig.store("d/f", "data"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"directory d", "file d/f", "attributes d"}));
}

TEST(Settling, ADirectorysAttributesGoLastWhenNobodyWaits) {
  Rig rig([](spool::Options& options) { options.settle = std::chrono::seconds(1); });
  // With the file held up, attributes that did not wait for it would be seen to overtake it.
  rig.destination.set({.refused = {"d/f"}});
  must(rig.mkdir("d"));
  must(rig.store("d/f", "data"));
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  must(rig.fs().set_attributes(rig.call, must(rig.stat("d")).node, {.mtime_ns = 1}));
  EXPECT_TRUE(comes_true([&] { return rig.report("d/f").state == FileState::blocked; }));
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"directory d", "file d/f", "attributes d"}));
}

TEST(Links, TheLastLinkToADeliveredFileOutlivesAllThatItWasMadeFrom) {
  Rig rig;
  must(rig.store("f", "only copy"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.link("f", "g"));
  must(rig.link("f", "h"));
  must(rig.remove("f"));
  must(rig.remove("g"));
  must(rig.admin().set_paused(rig.caller, false));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("h"), "only copy");
}

TEST(Links, ANewModeArrivesThoughTheNameThatGotItIsRemoved) {
  Rig rig;
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  must(rig.fs().set_attributes(rig.call, must(rig.stat("f")).node, {.permissions = 0700}));
  must(rig.link("f", "g"));
  must(rig.remove("f"));
  EXPECT_TRUE(rig.delivers());
  EXPECT_TRUE(mentions(describe_tree(rig.directory / "destination", false).at("g"), "100700"));
}

TEST(Links, ALinkToADeliveredFileIsMadeBeforeItsSourceIsReplaced) {
  Rig rig;
  must(rig.store("f", "only copy"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.link("f", "g"));
  must(rig.store("new", "other"));
  must(rig.rename("new", "f"));
  must(rig.rename("g", "h"));
  must(rig.admin().set_paused(rig.caller, false));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("h"), "only copy");
}

TEST(Hold, AWithheldNameFailsTheWaitUntilItIsRenamed) {
  Rig rig([](spool::Options& options) { options.hold = {"*.part"}; });
  must(rig.mkdir("run.part"));
  must(rig.store("run.part/f", "data"));
  EXPECT_TRUE(mentions(rig.delivers().message(), "`hold`"));
  must(rig.rename("run.part", "run"));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"directory HIDDEN", "file HIDDEN/f", "rename HIDDEN run"}));
  EXPECT_EQ(code_of(rig.rename("run", "run.part")), EPERM);
}

TEST(Blocked, HoldsUpOnlyWhatDependsOnIt) {
  Rig rig;
  rig.destination.set({.refused = {"d"}});
  must(rig.mkdir("d"));
  must(rig.store("d/f", "inside"));
  must(rig.store("g", "outside"));
  EXPECT_TRUE(rig.delivers({"g"}));
  EXPECT_TRUE(mentions(rig.delivers({"d/f"}).message(), "not here"));
  EXPECT_EQ(rig.report("d/f").state, FileState::blocked);
  EXPECT_EQ(rig.summary().by_state[static_cast<size_t>(FileState::blocked)].files, 2U);

  must(rig.rename("d", "e"));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("e/f"), "inside");
}

TEST(Blocked, ARefusedRenameCanBeSentElsewhere) {
  Rig rig;
  must(rig.store("a", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"b"}});
  must(rig.rename("a", "b"));
  EXPECT_FALSE(rig.delivers({"b"}));
  must(rig.rename("b", "c"));
  EXPECT_TRUE(rig.delivers({"c"}));
  EXPECT_EQ(rig.destination.history(), (Lines{"file a", "rename a c"}));
}

TEST(Blocked, DiscardBringsTheDeliveredVersionBack) {
  Rig rig;
  must(rig.store("f", "old"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"f", "g"}});
  must(rig.store("f", "newer"));
  must(rig.store("g", "never"));
  EXPECT_EQ(rig.wait().failure_count, 2U);
  EXPECT_EQ(must(rig.admin().discard(rig.caller, "")), 2U);
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(must(rig.read("f")), "old");
  EXPECT_EQ(code_of(rig.stat("g")), ENOENT);
}

TEST(Blocked, ADiscardedRenameLeavesNoReceiptUnderTheNewName) {
  Rig rig;
  must(rig.mkdir("a"));
  must(rig.store("a/delivered", "1"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"b"}});
  must(rig.rename("a", "b"));
  EXPECT_FALSE(rig.delivers({"b/delivered"}));
  must(rig.admin().discard(rig.caller, "b"));
  EXPECT_EQ(code_of(rig.stat("b/delivered")), ENOENT);
  EXPECT_EQ(rig.arrived("a/delivered"), "1");
}

TEST(Blocked, ARefusedRemovalCanBeGivenUp) {
  Rig rig;
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.refused = {"f"}});
  must(rig.remove("f"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(must(rig.admin().discard(rig.caller, "f")), 1U);
  EXPECT_TRUE(rig.delivers());
}

TEST(Wait, DoesNotEndWhileThePeerIsAwayEvenIfTheFileIsRenamed) {
  Rig rig;
  rig.destination.set({.connected = false});
  must(rig.mkdir("a"));
  must(rig.store("a/f", "data"));
  const auto wait = must(rig.admin().wait(rig.caller, {"a/f"}));
  rig.enqueue();
  must(rig.rename("a", "b"));
  must(rig.rename("b/f", "g"));
  EXPECT_FALSE(must(wait->poll(std::chrono::milliseconds(100))).finished);
  rig.destination.set({});
  EXPECT_TRUE(must(wait->poll(std::chrono::seconds(60))).finished);
  EXPECT_EQ(rig.arrived("g"), "data");
}

TEST(Wait, NamesAnOpenFileAndAwaitsItOnlyAsAPath) {
  Rig rig;
  spool::Handle* const log = must(rig.open("log", O_WRONLY | O_CREAT));
  must(rig.write(log, 0, "line"));
  const spool::WaitReport all = rig.wait();
  EXPECT_TRUE(all.finished);
  ASSERT_EQ(all.open.size(), 1U);
  EXPECT_EQ(all.open[0].path, "log");

  const auto wait = must(rig.admin().wait(rig.caller, {"log"}));
  EXPECT_FALSE(must(wait->poll(std::chrono::milliseconds(50))).finished);
  must(rig.close(log));
  EXPECT_TRUE(must(wait->poll(std::chrono::seconds(60))).finished);
  EXPECT_EQ(rig.arrived("log"), "line");
}

TEST(Wait, AwaitsAFileThatIsSealedMeanwhileThoughItIsReopened) {
  Rig rig;
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.store("other", "work"));
  spool::Handle* const first = must(rig.open("f", O_WRONLY | O_CREAT));
  must(rig.write(first, 0, "closed"));
  const auto wait = must(rig.admin().wait(rig.caller, {""}));
  must(rig.close(first));
  spool::Handle* const second = must(rig.open("f", O_WRONLY));
  must(rig.write(second, 6, " and open"));
  must(rig.admin().set_paused(rig.caller, false));
  const spool::WaitReport report = must(wait->poll(std::chrono::seconds(60)));
  EXPECT_TRUE(report.finished);
  EXPECT_EQ(report.open.size(), 1U);
  EXPECT_EQ(rig.arrived("f"), "closed");
  must(rig.close(second));
}

TEST(Wait, AnUnknownForgottenOrRemovedPathIsAFailure) {
  Rig rig;
  EXPECT_EQ(code_of(rig.admin().wait(rig.caller, {"f"})), ENOENT);
  must(rig.store("f", "data"));
  EXPECT_EQ(code_of(rig.admin().forget(rig.caller, "f")), EINVAL);
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(must(rig.admin().forget(rig.caller, "f")), 1U);
  EXPECT_EQ(code_of(rig.admin().wait(rig.caller, {"f"})), ENOENT);
  EXPECT_EQ(rig.arrived("f"), "data");

  must(rig.admin().set_paused(rig.caller, true));
  must(rig.store("g", "data"));
  const auto wait = must(rig.admin().wait(rig.caller, {"g"}));
  must(rig.remove("g"));
  EXPECT_EQ(must(wait->poll(std::chrono::seconds(60))).failure_count, 1U);
}

TEST(Users, SeeAndControlOnlyTheirOwnFiles) {
  Rig rig;
  rig.call.as = {4001, 4001};
  rig.store_killed("theirs", "secret");
  rig.caller = {{4002, 4002}};
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.report("").path, "");
  EXPECT_TRUE(rig.summary().troubled.empty());
  EXPECT_EQ(code_of(rig.admin().publish(rig.caller, "theirs")), ENOENT);
  EXPECT_EQ(must(rig.admin().discard(rig.caller, "")), 0U);
  EXPECT_EQ(code_of(rig.admin().set_paused(rig.caller, true)), EPERM);
  rig.caller = {{4001, 4001}};
  EXPECT_FALSE(rig.delivers());
}

TEST(Users, WaitForEverybodysFilesInADirectoryThatTheyName) {
  Rig rig;
  rig.call.as = {4001, 4001};
  must(rig.mkdir("run"));
  rig.store_killed("run/theirs", "secret");
  rig.caller = {{4002, 4002}};
  const spool::WaitReport report = rig.wait({"run"});
  ASSERT_EQ(report.failures.size(), 1U);
  EXPECT_EQ(report.failures[0].path, "run");
  EXPECT_TRUE(mentions(report.failures[0].cause, "another user"));
}

TEST(Users, WaitForWhatTheyWroteWhoeverOwnsOrMovesIt) {
  Rig rig;
  const auto finishes = [&](const std::string& path) {
    return must(must(rig.admin().wait({{4001, 4001}}, {path}))->poll(std::chrono::milliseconds(50))).finished;
  };
  must(rig.mkdir("shared"));
  must(rig.mkdir("archive"));
  must(rig.mkdir("incoming"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.store("shared/f", "written by anybody"));
  must(rig.fs().set_attributes(rig.call, must(rig.stat("shared/f")).node, {.permissions = 0666}));
  EXPECT_FALSE(finishes("shared"));

  rig.call.as = {4001, 4001};
  must(rig.store("incoming/mine", "data"));
  rig.enqueue();
  rig.call.as = {};
  must(rig.rename("incoming", "archive/run"));
  EXPECT_FALSE(finishes("archive"));
}

Result<spool::FileReport> put_file(Rig& rig, const std::string& path,
                                   const std::function<void()>& meanwhile = {}) {
  write_file(rig.directory / "source", "put data");
  const auto jobs = rig.admin().jobs(rig.caller);
  std::vector<spool::Put> files;
  files.push_back({7, path, must(open_path(rig.directory / "source", O_RDONLY))});
  TRY(jobs->put(std::move(files)).at(0));
  if (meanwhile) meanwhile();
  return jobs->collect(std::chrono::seconds(60)).at(0).file;
}

TEST(Put, LeavesAReceiptAndTakesNoSpace) {
  Rig rig([](spool::Options& options) { options.limit_bytes = 4096; });
  const spool::FileReport receipt = must(put_file(rig, "f"));
  EXPECT_EQ(receipt.digest, rig.report("f").digest);
  EXPECT_EQ(rig.report("f").state, FileState::delivered);
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
  EXPECT_EQ(must(rig.read("f")), "put data");
}

TEST(Put, FailsIfTheSourceChangesOrIsRefusedAndLeavesWhatWasThere) {
  Rig rig;
  must(rig.store("f", "old"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  EXPECT_EQ(code_of(put_file(rig, "f",
                             [&] {
                               EXPECT_EQ(code_of(rig.remove("f")), EBUSY);
                               write_file(rig.directory / "source", "put data and more");
                               must(rig.admin().set_paused(rig.caller, false));
                             })),
            ESTALE);
  EXPECT_EQ(must(rig.read("f")), "old");
  rig.destination.set({.refused = {"g"}});
  EXPECT_EQ(code_of(put_file(rig, "g")), EACCES);
  EXPECT_EQ(code_of(rig.stat("g")), ENOENT);
}

}  // namespace
}  // namespace penstock::testing
