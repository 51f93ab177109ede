// How a stall is told from a long job, and what keeps one export from taking all buffers.

#include <future>
#include <thread>

#include "disk/workers.h"
#include "rig.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

using Stalls = Rig;

TEST_F(Stalls, AJobThatSleepsCountsUntilItEnds) {
  disk::Workers workers(*loop, "test", 1);
  std::promise<bool> gate;
  workers.run([opened = gate.get_future()]() mutable { return opened.get(); }, [](bool) {});
  run_until([&] { return workers.tick() >= 5; });
  gate.set_value(true);
  run_until([&] { return workers.idle(); });
  EXPECT_EQ(workers.tick(), 0);
}

TEST_F(Stalls, AJobThatWorksDoesNotCount) {
  disk::Workers workers(*loop, "test", 1);
  std::atomic<uint64_t> steps = 0;
  std::atomic<bool> enough = false;
  workers.run(
      [&] {
        for (; !enough; ++steps) std::this_thread::sleep_for(1ms);
        return true;
      },
      [](bool) {});
  for (int round = 0; round < 10; ++round) {
    run_until([&, from = steps.load()] { return steps >= from + 3; });
    EXPECT_EQ(workers.tick(), 0);
  }
  enough = true;
}

TEST_F(Stalls, WithOneWindowForTwoExportsPayloadsAreCopiedIntact) {
  receiving.link.links = 1;
  receiving.exports.push_back({.name = "other", .path = there()});
  const std::string content = noise(9 * kMiB + 5);
  const Work large = file("large", content);
  ASSERT_TRUE(done(large));
  ASSERT_TRUE(done(file("small", "content")));
  EXPECT_TRUE(holds("large", content));
  EXPECT_TRUE(holds("small", "content"));
  const Work fetch = fetch_of(large);
  ASSERT_TRUE(done(fetch));
  EXPECT_TRUE(fetched_by(fetch) == content);
}

}  // namespace
}  // namespace penstock::testing
