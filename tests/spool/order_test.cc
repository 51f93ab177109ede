// Markers, symbolic links and renamed directories come after their data.

#include <algorithm>
#include <filesystem>

#include "rig.h"

namespace penstock::testing {
namespace {

void make_run(Rig& rig, const std::string& directory) {
  must(rig.mkdir(directory));
  must(rig.store(directory + "/fast", "1"));
  must(rig.store(directory + "/slow", "2"));
}

/// `run` waits for a file called "outer", and `run/e` for "inner". Neither is sent under its old name.
void make_nested_renames(Rig& rig) {
  must(rig.mkdir("new"));
  must(rig.store("new/outer", "1"));
  must(rig.rename("new", "run"));
  must(rig.mkdir("run/x"));
  must(rig.store("run/x/inner", "2"));
  must(rig.rename("run/x", "run/e"));
}

/// Lets the slow files arrive one by one, and after each all else that can.
void finish_in_turn(Rig& rig, Lines slow, size_t count) {
  rig.send_what_can_go();
  for (; count > 0; --count) {
    const std::string text = slow.front();
    slow.erase(slow.begin());
    rig.destination.set({.slow = slow});
    ASSERT_TRUE(comes_true([&] {
      return std::ranges::any_of(rig.destination.history(),
                                 [&](const std::string& line) { return line.ends_with("/" + text); });
    }));
    rig.send_what_can_go();
  }
}

Lines names_at_destination(const Rig& rig) {
  Lines names;
  for (const auto& [path, text] : describe_tree(rig.directory / "destination", false)) names.push_back(path);
  return names;
}

TEST(Marker, WaitsForWhatWasClosedBeforeItBelowItsDirectoryAndForNothingElse) {
  Rig rig;
  rig.destination.set({.slow = {"slow", "later", "elsewhere"}});
  must(rig.store("elsewhere", "0"));
  must(rig.mkdir("run"));
  make_run(rig, "run/raw");
  must(rig.store("run/DONE", ""));
  must(rig.store("run/later", "3"));
  must(rig.store("run/unrelated", "4"));
  rig.send_what_can_go();
  EXPECT_TRUE(comes_true([&] { return rig.has_arrived("run/unrelated"); }));
  EXPECT_FALSE(rig.has_arrived("run/DONE"));
  EXPECT_EQ(rig.report("run/DONE").cause, "it waits for run/raw/slow");
  ASSERT_EQ(rig.summary().waiting.size(), 1U);
  EXPECT_EQ(must(must(rig.admin().wait(rig.caller, {"run"}))->poll({})).waiting.at(0).path, "run/DONE");

  rig.stop();
  rig.destination.set({.slow = {"later", "elsewhere"}});
  rig.start();
  EXPECT_TRUE(rig.delivers({"run/DONE"}));
  EXPECT_TRUE(rig.did_in_order("file run/raw/slow", "file run/DONE"));
}

TEST(Marker, IsBlockedByAHeldFileUntilThatHasBeenWrittenAgain) {
  Rig rig;
  rig.store_killed("f", "half");
  must(rig.store("DONE", ""));
  EXPECT_EQ(rig.wait().failure_count, 2U);
  EXPECT_TRUE(rig.report("DONE").cause.starts_with("it waits for f, which is held"));

  spool::Handle* const again = must(rig.open("f", O_WRONLY | O_TRUNC));
  must(rig.write(again, 0, "whole"));
  EXPECT_FALSE(rig.delivers({"DONE"}));
  must(rig.close(again));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(), (Lines{"file f", "file DONE"}));
}

TEST(Marker, WaitsForTheFileThatTakesThePlaceOfARemovedOne) {
  Rig rig;
  rig.store_killed("slow", "half");
  must(rig.store("DONE", ""));
  EXPECT_FALSE(rig.delivers());
  rig.destination.set({.slow = {"slow"}});
  must(rig.remove("slow"));
  must(rig.store("slow", "whole"));
  rig.send_what_can_go();
  EXPECT_TRUE(comes_true([&] { return rig.report("DONE").cause == "it waits for slow"; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));  // Past the pause that any removal causes.
  EXPECT_FALSE(rig.has_arrived("DONE"));
}

TEST(Marker, IgnoresOpenFilesWithheldNamesAndTheTroubleOfOtherUsers) {
  Rig rig([](spool::Options& options) { options.hold = {"*.part"}; });
  rig.destination.set({.refused = {"refused"}});
  rig.call.as = {1001, 1001};
  rig.store_killed("held", "half");
  must(rig.store("refused", "x"));
  rig.call.as = {1002, 1002};
  spool::Handle* const open = must(rig.open("open", O_WRONLY | O_CREAT));
  must(rig.store("x.part", "x"));
  must(rig.store("user.done", ""));
  rig.call.as = {};
  must(rig.store("root.done", ""));
  EXPECT_TRUE(rig.delivers({"user.done"}));
  EXPECT_FALSE(rig.delivers({"root.done"}));
  must(rig.close(open));
}

TEST(Marker, GoesWhenAPersonPublishesIt) {
  Rig rig;
  must(rig.mkdir("run"));
  rig.store_killed("run/f", "half");
  must(rig.store("run/DONE", ""));
  EXPECT_EQ(must(rig.admin().publish(rig.caller, "run/DONE")), 1U);
  EXPECT_TRUE(rig.delivers({"run/DONE"}));
  EXPECT_FALSE(rig.has_arrived("run/f"));
}

TEST(Marker, FollowsAHeldFileThatIsPublishedAfterTheirDirectoryWasRenamed) {
  for (const bool is_renamed_to_marker : {false, true}) {
    Rig rig;
    must(rig.mkdir("new"));
    must(rig.store("new/t", "x"));
    ASSERT_TRUE(rig.delivers());
    rig.store_killed("new/f", "half");
    must(is_renamed_to_marker ? rig.rename("new/t", "new/DONE") : rig.store("new/DONE", ""));
    EXPECT_FALSE(rig.delivers());
    must(rig.rename("new", "run"));
    must(rig.admin().publish(rig.caller, "run"));
    EXPECT_TRUE(rig.delivers());
    EXPECT_TRUE(rig.did_in_order(
        "file HIDDEN/f", is_renamed_to_marker ? "rename HIDDEN/HIDDEN HIDDEN/DONE" : "file HIDDEN/DONE"));
    EXPECT_TRUE(rig.has_arrived("run/DONE"));
  }
}

TEST(Marker, ThatIsBlockedCanStillBeRead) {
  Rig rig;
  must(rig.store("t", "summary"));
  ASSERT_TRUE(rig.delivers());
  rig.store_killed("f", "half");
  must(rig.rename("t", "DONE"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(must(rig.read("DONE")), "summary");
  EXPECT_FALSE(rig.has_arrived("DONE"));
}

TEST(Marker, DoesNotSlipOutWhileItsDirectoryIsBeingRemoved) {
  Rig rig;
  rig.destination.set({.allow_delete = false, .slow = {"slow"}});
  make_run(rig, "run");
  must(rig.store("run/DONE", ""));
  rig.send_what_can_go();
  must(rig.remove("run/slow"));
  rig.finish_round();
  rig.finish_round();
  for (const char* const path : {"run/DONE", "run/fast", "run"}) must(rig.remove(path));
  EXPECT_TRUE(rig.delivers());
  EXPECT_FALSE(rig.has_arrived("run/DONE"));
}

TEST(Marker, ThatIsTakenBackGoesBeforeItsDataIsWrittenAgain) {
  Rig rig;
  for (const char* const path : {"slow", "DONE"}) must(rig.store(path, "old"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.remove("DONE"));
  for (const char* const path : {"slow", "DONE"}) must(rig.store(path, "new"));
  rig.destination.set({.slow = {"slow"}});
  must(rig.admin().set_paused(rig.caller, false));
  EXPECT_TRUE(comes_true([&] { return !rig.has_arrived("DONE"); }));
}

TEST(Marker, WaitsForARenameInItsDirectoryThoughThatIsRenamedAgain) {
  for (const bool is_link : {false, true}) {
    Rig rig;
    const Lines slow = {"outer", "inner", "last"};
    rig.destination.set({.slow = slow});
    make_nested_renames(rig);
    must(rig.store("run/last", "3"));
    must(is_link ? rig.symlink(".", "run/here") : rig.store("run/DONE", ""));
    finish_in_turn(rig, slow, 2);
    must(rig.rename("run", "again"));
    rig.destination.set({});
    EXPECT_TRUE(rig.delivers());
    const Lines history = rig.destination.history();
    const auto announcement = std::ranges::find_if(
        history, [&](const std::string& line) { return line.ends_with(is_link ? "/here" : "/DONE"); });
    ASSERT_NE(announcement, history.end());
    EXPECT_TRUE(rig.did_in_order("rename run/HIDDEN run/e", *announcement));
  }
}

TEST(Link, KeepsItsTargetUntilItHasBeenReplaced) {
  Rig rig;
  must(rig.mkdir("1"));
  must(rig.symlink("1", "latest"));
  ASSERT_TRUE(rig.delivers());
  rig.destination.set({.slow = {"slow"}});
  make_run(rig, "2");
  must(rig.symlink("2", "t"));
  must(rig.rename("t", "latest"));
  must(rig.rename("1", "old"));
  rig.send_what_can_go();
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.did_in_order("symlink 2 latest", "rename 1 old"));
}

TEST(Link, FollowsWhatItPointsToHoweverThatIsSpelled) {
  Rig rig([](spool::Options& options) { options.mount_path = "/mnt/outbox"; });
  rig.destination.set({.slow = {"slow"}});
  make_run(rig, "run");
  must(rig.mkdir("links"));
  const Lines targets = {"../run", "../run/./slow", "/mnt/outbox/run/slow", "0/slow"};
  for (size_t i = 0; i < targets.size(); ++i) must(rig.symlink(targets[i], fmt::format("links/{}", i)));
  must(rig.symlink("../run/fast", "links/fast"));
  must(rig.symlink("/run/slow", "links/outside"));
  must(rig.symlink("loop", "links/loop"));
  rig.send_what_can_go();
  EXPECT_TRUE(rig.delivers({"links/fast", "links/outside", "links/loop"}));
  for (size_t i = 0; i < targets.size(); ++i) EXPECT_FALSE(rig.has_arrived(fmt::format("links/{}", i))) << i;
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
}

TEST(Link, ToAnOpenFileWaitsForItsClose) {
  Rig rig([](spool::Options& options) { options.settle = {}; });
  spool::Handle* const log = must(rig.open("log", O_WRONLY | O_CREAT));
  must(rig.symlink("log", "current"));
  must(rig.store("other", "x"));
  EXPECT_TRUE(comes_true([&] { return rig.has_arrived("other"); }));
  must(rig.close(log));
  EXPECT_TRUE(comes_true([&] { return rig.has_arrived("current"); }));
  EXPECT_TRUE(rig.did_in_order("file log", "symlink log current"));
}

TEST(Link, AnEarlierLatestArrivesThoughALaterOneIsWaiting) {
  Rig rig;
  rig.destination.set({.slow = {"one", "two"}});
  for (const std::string name : {"one", "two"}) {
    must(rig.store(name, "x"));
    must(rig.symlink(name, "t"));
    must(rig.rename("t", "latest"));
    rig.send_what_can_go();
  }
  rig.destination.set({.slow = {"two"}});
  EXPECT_TRUE(comes_true([&] { return rig.arrived("latest") == "x"; }));
}

// The rename to `run/e` needs that to `run`, which needs the marker, which waits for the last link.
TEST(Link, IntoNestedRenamesWaitsThoughAMarkerWaitsForIt) {
  for (const bool has_second_link : {false, true}) {
    Rig rig;
    const Lines slow = {"outer", "inner"};
    rig.destination.set({.slow = slow});
    make_nested_renames(rig);
    must(rig.symlink("e/inner", "run/link"));
    if (has_second_link) must(rig.symlink("link", "run/second"));
    must(rig.store("run/DONE", ""));
    finish_in_turn(rig, slow, 2);
    EXPECT_TRUE(rig.delivers());
    EXPECT_TRUE(rig.did_in_order("rename run/HIDDEN run/e", "symlink e/inner run/link"));
    EXPECT_TRUE(rig.did_in_order("symlink e/inner run/link", "file run/DONE"));
    if (!has_second_link) continue;
    EXPECT_TRUE(rig.did_in_order("symlink e/inner run/link", "symlink link run/second"));
    EXPECT_TRUE(rig.did_in_order("symlink link run/second", "file run/DONE"));
  }
}

TEST(Link, FindsItsTargetWhenTwoDirectoriesAboveItHaveBeenRenamed) {
  Rig rig;
  const Lines slow = {"later", "earlier"};
  rig.destination.set({.slow = slow});
  for (const char* const path : {"new", "new/data", "new/x"}) must(rig.mkdir(path));
  for (const char* const path : {"new/data/earlier", "new/data/later"}) must(rig.store(path, "x"));
  must(rig.symlink("../data", "new/x/link"));
  rig.send_what_can_go();
  must(rig.rename("new/x", "new/links"));
  must(rig.rename("new", "run"));
  finish_in_turn(rig, slow, 1);
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.did_in_order("file new/data/earlier", "symlink ../data new/x/link"));
}

TEST(RenamedDirectory, ThatTheDestinationHasIsRenamedOnceWhenItIsComplete) {
  Rig rig;
  rig.destination.set({.slow = {"slow"}});
  make_run(rig, "new");
  rig.send_what_can_go();
  must(rig.store("new/settling", "3"));
  must(rig.rename("new", "done"));
  must(rig.store("done/later", "4"));
  rig.send_what_can_go();
  EXPECT_TRUE(comes_true([&] { return rig.has_arrived("new/settling"); }));
  EXPECT_EQ(rig.report("done/fast").state, FileState::queued);
  EXPECT_EQ(rig.report("done").cause, "it waits for done/slow");
  EXPECT_EQ(must(rig.admin().forget(rig.caller, "done")), 0U);
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.did_in_order("file new/slow", "rename new done"));
  EXPECT_TRUE(rig.did_in_order("rename new done", "file done/later"));
}

TEST(RenamedDirectory, IsAwaitedByAWaitThatBeganBeforeTheRename) {
  Rig rig;
  rig.destination.set({.connected = false});
  must(rig.mkdir("new"));
  must(rig.store("new/f", "x"));
  must(rig.rename("new", "a"));
  const auto waiting = must(rig.admin().wait(rig.caller, {}));
  rig.store_killed("held", "half");
  must(rig.rename("held", "a/held"));
  must(rig.rename("a", "b"));
  rig.destination.set({});
  spool::WaitReport report;
  EXPECT_TRUE(comes_true([&] { return (report = must(waiting->poll({}))).finished; }));
  ASSERT_FALSE(report.failures.empty());
  EXPECT_EQ(report.failures.front().path, "b");
  EXPECT_FALSE(rig.has_arrived("b"));
}

TEST(RenamedDirectory, WithAHeldFileHoldsUpNeitherItsOldNameNorAPersonWhoInsists) {
  Rig rig;
  make_run(rig, "new");
  ASSERT_TRUE(rig.delivers());
  rig.store_killed("new/f", "half");
  must(rig.rename("new", "done"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_TRUE(rig.has_arrived("new/fast"));

  make_run(rig, "new");
  EXPECT_TRUE(comes_true([&] { return static_cast<bool>(rig.delivers({"new/slow"})); }));
  EXPECT_FALSE(rig.has_arrived("done"));
  EXPECT_EQ(must(rig.admin().discard(rig.caller, "done")), 1U);
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(names_at_destination(rig),
            (Lines{"done", "done/fast", "done/slow", "new", "new/fast", "new/slow"}));
}

TEST(RenamedDirectory, GoesWithoutTheRestWhenItIsPublished) {
  Rig rig;
  make_run(rig, "new");
  rig.destination.set({.refused = {"new/slow"}});
  EXPECT_FALSE(rig.delivers());
  rig.destination.set({.slow = {"slow"}});
  must(rig.rename("new", "done"));
  EXPECT_EQ(must(rig.admin().publish(rig.caller, "done")), 1U);
  EXPECT_TRUE(comes_true([&] { return rig.has_arrived("done/fast"); }));
}

TEST(RenamedDirectory, KeepsAPutWaitingUntilItHasItsName) {
  Rig rig;
  rig.destination.set({.slow = {"slow"}});
  make_run(rig, "new");
  must(rig.rename("new", "done"));
  write_file(rig.directory / "source", "x");
  const auto jobs = rig.admin().jobs(rig.caller);
  std::vector<spool::Put> files;
  files.push_back({1, "done/put", must(open_path(rig.directory / "source", O_RDONLY))});
  must(jobs->put(std::move(files)).at(0));
  rig.send_what_can_go();
  EXPECT_TRUE(jobs->collect({}).empty());
  rig.destination.set({});
  must(jobs->collect(std::chrono::seconds(60)).at(0).file);
  EXPECT_EQ(rig.arrived("done/put"), "x");
}

TEST(RenamedDirectory, ThatIsRemovedHalfSentIsKeptAsIncomplete) {
  Rig rig;
  rig.destination.set({.allow_delete = false, .slow = {"slow"}});
  make_run(rig, "new");
  must(rig.rename("new", "done"));
  rig.enqueue();
  ASSERT_TRUE(
      comes_true([&] { return std::ranges::count(rig.destination.history(), "file HIDDEN/fast") > 0; }));
  for (const char* const path : {"done/slow", "done/fast", "done"}) must(rig.remove(path));
  EXPECT_TRUE(rig.delivers());
  const Lines names = names_at_destination(rig);
  ASSERT_EQ(names.size(), 2U);
  EXPECT_TRUE(names[0].starts_with("incomplete.done.")) << names[0];
}

TEST(RenamedDirectory, ThatIsRefusedCanBeRemoved) {
  Rig rig;
  must(make_directories(rig.directory / "destination/done/theirs", 0755));
  make_run(rig, "new");
  must(rig.rename("new", "done"));
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.report("done/fast").state, FileState::blocked);
  for (const char* const path : {"done/slow", "done/fast", "done"}) must(rig.remove(path));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(names_at_destination(rig), (Lines{"done", "done/theirs"}));
}

TEST(RenamedDirectory, ThatIsRemovedCompleteKeepsItsNewName) {
  Rig rig;
  rig.destination.set({.allow_delete = false});
  make_run(rig, "new");
  ASSERT_TRUE(rig.delivers());
  must(rig.rename("new", "done"));
  for (const char* const path : {"done/slow", "done/fast", "done"}) must(rig.remove(path));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(names_at_destination(rig), (Lines{"done", "done/fast", "done/slow"}));
}

}  // namespace
}  // namespace penstock::testing
