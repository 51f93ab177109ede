// An export that forbids overwriting and allows deleting: no removal may take a file that somebody else put
// there.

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
    behave({.silence = 2});
    const size_t before = destination.attempts();
    while (destination.attempts() == before) enqueue();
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

TEST(Claims, RemovingAFileThatGotNoAnswerSparesSomebodyElses) {
  Contested rig;
  rig.plant("f");
  must(rig.store("f", "mine"));
  rig.send_in_vain();
  must(rig.remove("f"));
  rig.behave({});
  rig.give_up("f");
  EXPECT_EQ(rig.arrived("f"), Destination::kSomebodyElses);
}

TEST(Claims, RenamingAFileThatGotNoAnswerSparesSomebodyElses) {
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

TEST(Claims, ASuccessorOfAFileThatGotNoAnswerIsRefusedToo) {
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

TEST(Claims, GivingUpARenameSparesItsTargetThoughTheDirectoryHasMoved) {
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

TEST(Claims, GivingUpTheRenameOfADirectorySparesWhatIsBelowItsTarget) {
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

TEST(Claims, GivingUpARenameGivesUpThoseThatFollowIt) {
  Contested rig;
  must(rig.symlink("target", "s"));
  ASSERT_TRUE(rig.delivers());
  must(rig.admin().set_paused(rig.caller, true));
  must(rig.rename("s", "t"));
  must(rig.rename("t", "u"));
  must(rig.remove("u"));
  rig.behave({.refused = {"t"}});
  must(rig.admin().set_paused(rig.caller, false));
  rig.give_up("t");
}

TEST(Claims, GivingUpARenameThroughAnotherLinkLeavesNoReceiptUnderItsName) {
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

TEST(Claims, ARemovalBehindStepsThatSucceedTakesEffect) {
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
  const size_t action = random() % 16;
  story += fmt::format("{} {} {}\n", action, path, other);
  const Result<spool::Status> status = rig.stat(path);
  // Many of these fail, for a missing name or a refusal. That is no concern here.
  if (action < 4) {
    std::ignore = rig.store(path, "mine");
  } else if (action == 4) {
    if (rig.store(path, "")) rig.store_killed(path, "half");
  } else if (action < 8) {
    const Result<spool::Status> target = rig.stat(other);
    if (status && (!target || target->node != status->node)) std::ignore = rig.rename(path, other);
  } else if (action < 11) {
    std::ignore = rig.remove(path);
  } else if (action == 11) {
    std::ignore = rig.link(path, other);
  } else if (action == 12) {
    constexpr std::array kDirectories = {"d", "e", "x"};
    const size_t from = random() % 3;
    std::ignore = rig.rename(kDirectories[from], kDirectories[(from + 1 + random() % 2) % 3]);
  } else if (action == 13) {
    std::ignore = rig.admin().discard(rig.caller, path);
  } else {
    rig.behave({.connected = random() % 3 > 0, .silence = 0.8});
  }
  if (random() % 3 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 3000));
}

TEST(Claims, NoSequenceOfChangesAndLostAnswersTakesSomebodyElsesFile) {
  for (const unsigned seed : seeds()) {
    Contested rig([](spool::Options& options) {
      options.settle = options.settle_temporary = std::chrono::milliseconds(1);
    });
    rig.plant("theirs");
    rig.plant("d/theirs");
    rig.plant("x/a");
    must(rig.mkdir("d"));
    must(rig.store("d/a", "mine"));
    ASSERT_TRUE(rig.delivers());
    std::mt19937 random(seed);
    std::string story;
    for (int step = 0; step < 80; ++step) act_at_random(rig, random, story);
    rig.behave({});
    rig.give_up_all();
    rig.stop();
    // A directory moves with all that it has, so they are counted wherever they are.
    const auto is_theirs = [&](const auto& entry) {
      return rig.arrived(entry.first) == Destination::kSomebodyElses;
    };
    ASSERT_EQ(std::ranges::count_if(describe_tree(rig.directory / "destination", false), is_theirs), 3)
        << "seed " << seed << ":\n"
        << story << ::testing::PrintToString(rig.destination.history());
  }
}

}  // namespace
}  // namespace penstock::testing
