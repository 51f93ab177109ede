// An export that forbids overwriting and allows deleting: no removal may take a file that somebody else put
// there.

#include <algorithm>
#include <random>

#include "base/path.h"
#include "rig.h"

namespace penstock::testing {
namespace {

class Contested : public Rig {
 public:
  explicit Contested(const std::function<void(spool::Options&)>& adjust = {}) : Rig(adjust) { behave({}); }

  void behave(Destination::Behaviour behaviour) {
    behaviour.overwrite = false;
    destination.set(std::move(behaviour));
  }

  void plant(std::string_view path) const {
    const std::string full = join_path(directory / "destination", path);
    must(make_directories(std::string(parent_of(full)), 0755));
    write_file(full, Destination::kSomebodyElses);
  }

  /// Has what is settling sent without an answer, and leaves the peer away.
  void send_in_vain() {
    behave({.silence = 2});  // Half of this chance falls before an operation is done, so none is.
    const size_t before = destination.attempts();
    for (int round = 0; round < 1000 && destination.attempts() == before; ++round) enqueue();
    ASSERT_GT(destination.attempts(), before);
    stop();
    behave({.connected = false});
    start();
  }

  /// Expects that only the change at `path` is blocked, and discards it.
  void give_up(const std::string& path) {
    EXPECT_FALSE(delivers());
    must(admin().discard(caller, path));
    EXPECT_TRUE(delivers());
  }

  void give_up_all() {
    for (int round = 0; round < 8 && !delivers(); ++round) std::ignore = admin().discard(caller, "");
  }
};

TEST(RemoteOwnership, RemovingAFileThatGotNoAnswerSparesSomebodyElses) {
  Contested rig;
  rig.plant("f");
  must(rig.store("f", "mine"));
  rig.send_in_vain();
  must(rig.remove("f"));
  rig.behave({});
  rig.give_up("f");
  EXPECT_EQ(rig.arrived("f"), Destination::kSomebodyElses);
}

TEST(RemoteOwnership, RenamingAFileThatGotNoAnswerSparesSomebodyElses) {
  Contested rig;
  rig.plant("f");
  must(rig.store("f", "mine"));
  rig.send_in_vain();
  must(rig.rename("f", "g"));
  rig.behave({});
  rig.give_up("f");
  EXPECT_EQ(rig.arrived("f"), Destination::kSomebodyElses);
  EXPECT_EQ(rig.arrived("g"), "mine");
}

TEST(RemoteOwnership, ASuccessorOfAFileThatGotNoAnswerIsRefusedToo) {
  Contested rig;
  rig.plant("f");
  must(rig.store("f", "mine"));
  rig.send_in_vain();
  must(rig.remove("f"));
  must(rig.store("f", "mine again"));
  rig.behave({});
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.arrived("f"), Destination::kSomebodyElses);
}

TEST(RemoteOwnership, GivingUpARenameSparesItsTargetThoughTheDirectoryHasMoved) {
  Contested rig;
  rig.plant("d/theirs");
  must(rig.mkdir("d"));
  must(rig.store("d/f", "mine"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.rename("d/f", "d/theirs"));
  must(rig.rename("d", "e"));
  must(rig.remove("e/theirs"));
  must(rig.admin().set_paused(rig.caller, false));
  ASSERT_FALSE(rig.delivers());
  must(rig.admin().discard(rig.caller, "d/theirs"));
  rig.give_up("e/theirs");
  EXPECT_EQ(rig.arrived("e/theirs"), Destination::kSomebodyElses);
}

TEST(RemoteOwnership, GivingUpTheRenameOfADirectorySparesWhatIsBelowItsTarget) {
  for (const std::string_view then : {"", "replace", "remove all", "move on"}) {
    SCOPED_TRACE(then);
    Contested rig;
    rig.plant("e/f");
    must(rig.mkdir("d"));
    must(rig.store("d/f", "mine"));
    ASSERT_TRUE(rig.delivers());
    must(rig.admin().set_paused(rig.caller, true));
    must(rig.rename("d", "e"));
    if (then == "move on") {
      must(rig.store("e/other", "keeps the two renames apart"));
      rig.enqueue();
      must(rig.rename("e", "g"));
    }
    must(rig.remove(then == "move on" ? "g/f" : "e/f"));
    if (then == "replace") must(rig.store("e/f", "mine again"));
    if (then == "remove all") must(rig.remove("e"));
    must(rig.admin().set_paused(rig.caller, false));
    rig.give_up_all();
    EXPECT_EQ(rig.arrived("e/f"), Destination::kSomebodyElses);
    EXPECT_EQ(rig.arrived("d/f"), "mine");
  }
}

TEST(RemoteOwnership, GivingUpARenameGivesUpThoseThatFollowIt) {
  Contested rig;
  must(rig.store("s", "mine"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.rename("s", "t"));
  must(rig.rename("t", "u"));
  must(rig.remove("u"));
  rig.behave({.refused = {"t"}});
  must(rig.admin().set_paused(rig.caller, false));
  rig.give_up("t");
}

TEST(RemoteOwnership, GivingUpARenameThroughAnotherLinkLeavesNoReceiptUnderItsName) {
  Contested rig;
  rig.plant("theirs");
  must(rig.store("f", "mine"));
  ASSERT_TRUE(rig.delivers());
  must(rig.rename("f", "theirs"));
  must(rig.link("theirs", "link"));
  rig.give_up("link");
  EXPECT_FALSE(rig.stat("theirs"));
  EXPECT_EQ(rig.arrived("f"), "mine");
}

TEST(RemoteOwnership, RemovingAFileWhoseRenameFoundAnotherSparesThatOne) {
  Contested rig;
  must(rig.store("f", "mine"));
  ASSERT_TRUE(rig.delivers());
  rig.plant("f");
  must(rig.rename("f", "g"));
  ASSERT_FALSE(rig.delivers());
  must(rig.remove("g"));
  rig.give_up("f");
  EXPECT_EQ(rig.arrived("f"), Destination::kSomebodyElses);
}

TEST(RemoteOwnership, ARemovalBehindStepsThatSucceedTakesEffect) {
  Contested rig;
  must(rig.mkdir("d"));
  ASSERT_TRUE(rig.delivers());
  must(rig.store("d/f", "mine"));
  rig.send_in_vain();
  must(rig.rename("d/f", "d/g"));
  must(rig.rename("d", "e"));
  must(rig.remove("e/g"));
  rig.behave({});
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.destination.history(),
            (Lines{"directory d", "file d/f", "rename d/f d/g", "rename d e", "remove e/g"}));
}

void act_at_random(Contested& rig, std::mt19937& random, std::string& story) {
  constexpr std::array kPaths = {"a", "b", "theirs", "d/a", "d/theirs", "e/a", "e/theirs", "x/a", "x/theirs"};
  const std::string path = kPaths[random() % kPaths.size()];
  const std::string other = kPaths[random() % kPaths.size()];
  const size_t action = random() % 17;
  const auto note = [&](std::string_view what, bool succeeded) {
    if (succeeded) story += fmt::format("{}\n", what);
  };
  // Many of these fail, for a missing name or a refusal. That is no concern here.
  if (action < 4) {
    // No two have the same size.
    note("write " + path, rig.store(path, std::string(story.size() + 2, 'm')).has_value());
  } else if (action == 4 && rig.store(path, "")) {
    rig.store_killed(path, "half");
    note("kill " + path, true);
  } else if (action < 8) {
    const Result<spool::NodeStat> from = rig.stat(path);
    const Result<spool::NodeStat> to = rig.stat(other);
    note("mv " + path + " " + other, from && (!to || to->node != from->node) && rig.rename(path, other));
  } else if (action < 11) {
    note("rm " + path, rig.remove(path).has_value());
  } else if (action == 11) {
    note("ln " + path + " " + other, rig.link(path, other).has_value());
  } else if (action == 12) {
    const std::string from(parent_of(path));
    const std::string to(parent_of(other));
    note("mv " + from + " " + to, !from.empty() && !to.empty() && from != to && rig.rename(from, to));
  } else if (action == 13) {
    note("discard " + path, rig.admin().discard(rig.caller, path).has_value());
  } else if (action == 14) {
    const std::string directory(parent_of(path));
    note("discard " + directory + "/", rig.admin().discard(rig.caller, directory).has_value());
  } else {
    rig.behave({.connected = random() % 3 > 0, .silence = 0.8});
  }
  if (random() % 3 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
}

TEST(RemoteOwnership, NoSequenceOfChangesAndLostAnswersTakesSomebodyElsesFileOrForgesAReceipt) {
  for (const unsigned seed : seeds()) {
    Contested rig([](spool::Options& options) {
      options.settle = options.settle_temporary = std::chrono::milliseconds(1);
    });
    rig.plant("theirs");
    rig.plant("d/theirs");
    rig.plant("x/a");
    must(rig.mkdir("d"));
    must(rig.store("d/a", "m"));
    ASSERT_TRUE(rig.delivers());
    std::mt19937 random(seed);
    std::string story;
    for (int step = 0; step < 150; ++step) act_at_random(rig, random, story);
    rig.behave({});
    rig.give_up_all();
    SCOPED_TRACE(fmt::format("seed {}:\n{}sent: {}", seed, story,
                             ::testing::PrintToString(rig.destination.history())));
    ASSERT_TRUE(rig.delivers());
    must(rig.admin().list(rig.caller, "", FileState::delivered, [&](const spool::FileReport& file) {
      EXPECT_EQ(rig.arrived(file.path), std::string(file.size_bytes, 'm')) << file.path;
      return true;
    }));
    // A directory moves with all that it has, so they are counted wherever they are.
    const auto is_theirs = [&](const auto& entry) {
      return rig.arrived(entry.first) == Destination::kSomebodyElses;
    };
    ASSERT_EQ(std::ranges::count_if(describe_tree(rig.directory / "destination", false), is_theirs), 3);
    if (HasFailure()) break;
  }
}

}  // namespace
}  // namespace penstock::testing
