// A wait looks at the queue a part at a time, and nothing may slip past it meanwhile.

#include <map>

#include "rig.h"

namespace penstock::testing {
namespace {

/// A spool whose operations the test answers itself, one at a time.
class ByHand : public Rig {
 public:
  ByHand() { take_over(); }

  void take_over() {
    destination.detach();
    outbox().meet({.id = "only"});
    outbox().set_peer_state(spool::PeerState::connected, "");
  }

  void await_operation(const std::string& path) {
    ASSERT_TRUE(comes_true([&] {
      for (const spool::Operation& operation : outbox().take()) taken_[operation.path] = operation.id;
      return taken_.contains(path);
    })) << path;
  }

  void answer(const std::string& path, spool::Outcome outcome = {spool::Outcome::Kind::done}) {
    await_operation(path);
    outbox().finish(taken_.extract(path).mapped(), std::move(outcome));
  }

  void await_state(const std::string& path, FileState state) {
    ASSERT_TRUE(comes_true([&] { return report(path).state == state; })) << path;
  }

 private:
  std::map<std::string, spool::Id> taken_;
};

TEST(Wait, FollowsAFileThatMovesToWhereItHasLookedAlready) {
  ByHand rig;
  must(rig.store("a", "1"));
  must(rig.store("m", "2"));
  const auto waiting = must(rig.admin().wait(rig.caller, {}));
  rig.await_operation("a");
  rig.await_operation("m");
  must(rig.admin().set_paused(rig.caller, true));
  rig.answer("a", {spool::Outcome::Kind::refused, {EACCES, "not here"}});
  rig.await_state("a", FileState::blocked);
  ASSERT_FALSE(must(waiting->poll({})).finished);

  // It has stopped at m, and goes on downwards.
  must(rig.rename("a", "z"));
  rig.answer("m");
  rig.await_state("m", FileState::delivered);
  EXPECT_FALSE(must(waiting->poll(std::chrono::milliseconds(100))).finished);

  must(rig.admin().set_paused(rig.caller, false));
  rig.answer("z");
  const spool::WaitReport report = must(waiting->poll(std::chrono::seconds(60)));
  EXPECT_TRUE(report.finished);
  EXPECT_EQ(report.failure_count, 0U);
}

TEST(Wait, FollowsWhatLeavesItsDirectoryUndelivered) {
  const std::map<std::string, std::function<void(Rig&)>> ways = {
      {"out/f", [](Rig& rig) { must(rig.rename("d/sub/f", "out/f")); }},
      {"out/sub/f", [](Rig& rig) { must(rig.rename("d/sub", "out/sub")); }},
      {"out/link",
       [](Rig& rig) {
         must(rig.link("d/sub/f", "out/link"));
         must(rig.remove("d/sub/f"));
       }},
      {"out/last", [](Rig& rig) {
         must(rig.rename("d", "e"));
         must(rig.rename("e/sub", "out/sub"));
         must(rig.rename("out/sub/f", "out/last"));
       }}};
  for (const auto& [path, leave] : ways) {
    Rig rig;
    for (const char* const directory : {"d", "d/sub", "out"}) must(rig.mkdir(directory));
    ASSERT_TRUE(rig.delivers());
    rig.destination.set({.connected = false});
    must(rig.admin().set_paused(rig.caller, true));
    must(rig.store("d/sub/f", "content"));
    const auto waiting = must(rig.admin().wait(rig.caller, {"d"}));
    leave(rig);
    rig.destination.set({});
    must(rig.admin().set_paused(rig.caller, false));
    const spool::WaitReport report = must(waiting->poll(std::chrono::seconds(60)));
    EXPECT_TRUE(report.finished && report.failures.empty()) << path;
    EXPECT_EQ(rig.arrived(path), "content") << path;
  }
}

TEST(Wait, FailsForAHeldFileThatLeavesItsDirectory) {
  for (const bool by_link : {false, true}) {
    Rig rig;
    must(rig.mkdir("d"));
    rig.store_killed("d/f", "part");
    const auto waiting = must(rig.admin().wait(rig.caller, {"d"}));
    if (by_link) {
      must(rig.link("d/f", "g"));
      must(rig.remove("d/f"));
    } else {
      must(rig.rename("d/f", "g"));
    }
    const spool::WaitReport report = must(waiting->poll(std::chrono::seconds(60)));
    ASSERT_EQ(report.failures.size(), 1U);
    EXPECT_EQ(report.failures[0].path, "g");
  }
}

TEST(Wait, CountsDownWhatWasClosedBeforeIt) {
  ByHand rig;
  must(rig.mkdir("d"));
  must(rig.store("d/a", "1"));
  must(rig.store("d/b", "22"));
  must(rig.store("d.outside", "333"));
  const auto waiting = must(rig.admin().wait(rig.caller, {"d", "d/b"}));
  must(rig.store("d/later", "4444"));
  rig.enqueue();
  const auto remains = [&](uint64_t files, uint64_t bytes) {
    return comes_true([&] {
      const spool::FileCount remaining = must(waiting->poll({})).remaining;
      return remaining.files == files && remaining.bytes == bytes;
    });
  };
  rig.answer("d");
  EXPECT_TRUE(remains(2, 3));
  rig.answer("d/a");
  EXPECT_TRUE(remains(1, 2));
  rig.answer("d/b");
  EXPECT_TRUE(must(waiting->poll(std::chrono::seconds(60))).finished);
}

TEST(Wait, NamesTheFirstFailuresByPathAndCountsEachFileOnce) {
  Rig rig;
  must(rig.mkdir("d"));
  for (int number = 100; number < 350; ++number) must(rig.store(fmt::format("d/{}", number), "content"));
  rig.store_killed("d/100", "part");
  rig.destination.set({.refused = {"d"}});
  const spool::WaitReport report = rig.wait({"d", "d/101"});
  EXPECT_EQ(report.failure_count, 251U);
  ASSERT_EQ(report.failures.size(), 100U);
  EXPECT_EQ(report.failures[0].path, "d");
  EXPECT_EQ(report.failures[1].state, FileState::held);
  EXPECT_EQ(report.failures[99].path, "d/198");
}

TEST(Queue, FilesBehindADirectoryMoveUpAfterARestartToo) {
  constexpr size_t kFiles = 1000;
  ByHand rig;
  must(rig.mkdir("d"));
  for (size_t number = 0; number < kFiles; ++number) must(rig.store(fmt::format("d/{}", number), "content"));
  {
    const auto waiting = must(rig.admin().wait(rig.caller, {"d"}));
    ASSERT_TRUE(comes_true([&] { return must(waiting->poll({})).remaining.files == kFiles; }));
  }
  rig.await_operation("d");
  must(rig.admin().set_paused(rig.caller, true));
  must(make_directories(rig.directory / "destination/d", 0755));
  // The last rounds record this, and have time for only some of the files.
  rig.answer("d");
  rig.stop();
  rig.start();
  must(rig.admin().set_paused(rig.caller, false));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(describe_tree(rig.directory / "destination", false).size(), kFiles + 1);
}

}  // namespace
}  // namespace penstock::testing
