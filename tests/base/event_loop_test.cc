#include "base/event_loop.h"

#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "base/buffer_pool.h"
#include "base/thread_pool.h"
#include "support/expect.h"
#include "support/manual_clock.h"

namespace penstock::testing {
namespace {

using std::chrono::seconds;

TEST(EventLoop, TimersFireInOrderAndMayDestroyThemselves) {
  ManualClock clock;
  const auto loop = must(EventLoop::create(clock));
  std::string fired;
  Timer late(*loop, [&] { fired += "late "; });
  Timer cancelled(*loop, [&] { fired += "cancelled "; });
  std::unique_ptr<Timer> early;
  early = std::make_unique<Timer>(*loop, [&] {
    early.reset();
    cancelled.cancel();
    fired += "early ";
  });
  late.start(seconds(3));
  cancelled.start(seconds(2));
  early->start(seconds(1));
  loop->run_once({});
  EXPECT_EQ(fired, "");
  clock.advance(seconds(3));
  loop->run_once({});
  EXPECT_EQ(fired, "early late ");
}

TEST(EventLoop, RunsWhatOtherThreadsPost) {
  const auto loop = must(EventLoop::create());
  int count = 0;
  {
    ThreadPool pool("test", 4);
    for (int i = 0; i < 100; ++i) pool.submit([&] { loop->post([&] { ++count; }); });
  }
  loop->run_once({});
  EXPECT_EQ(count, 100);
}

TEST(BufferPool, ADivertedLeaseReachesItsTakerBeforeThePool) {
  const auto pool = must(BufferPool::create(4096, 1));
  Buffer kept;
  pool->try_acquire().divert([&](Buffer buffer) { kept = std::move(buffer); });
  EXPECT_FALSE(pool->try_acquire());
  kept = {};
  EXPECT_EQ(pool->available(), 1U);
}

}  // namespace
}  // namespace penstock::testing
