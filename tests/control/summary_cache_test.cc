#include "app/summary_cache.h"

#include <chrono>
#include <cstdint>
#include <memory>

#include "app/stall_detector.h"
#include "base/clock.h"
#include "fake_host.h"
#include "spool/api/admin.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

/// Two answers are one summary if they were taken at the same time.
class Summaries : public ::testing::Test {
 protected:
  static spool::Caller user(uint32_t uid) { return {.user = {.uid = uid}}; }

  std::unique_ptr<StallDetector> open_detector() {
    write_file(dir / "reserve", "");
    return must(StallDetector::open(dir.path(), spool));
  }

  TempDir dir;
  FakeMount spool{dir.path()};
  const std::unique_ptr<StallDetector> detector = open_detector();
  SummaryCache cache{spool, *detector};
  const Instant start = steady_time();
};

TEST_F(Summaries, ReportsShareOneForASecond) {
  const int64_t first_ns = cache.get_recent(user(4001), start).taken_ns;
  const int64_t second_ns = cache.get_recent(user(4001), start).taken_ns;
  if (steady_time() - start >= std::chrono::seconds(1)) GTEST_SKIP() << "the machine is too slow to tell";
  EXPECT_EQ(first_ns, second_ns);
}

TEST_F(Summaries, ReportsGetANewOneInTime) {
  const int64_t first_ns = cache.get_recent(user(4001), start).taken_ns;
  EXPECT_TRUE(comes_true([&] { return cache.get_recent(user(4001), start).taken_ns != first_ns; }));
}

TEST_F(Summaries, NoUserGetsThatOfAnother) {
  const int64_t of_root_ns = cache.get_recent(user(0), start).taken_ns;
  const int64_t of_user_ns = cache.get_recent(user(4001), start).taken_ns;
  EXPECT_NE(of_user_ns, of_root_ns);
  EXPECT_NE(cache.get_recent(user(4002), start).taken_ns, of_user_ns);
}

TEST_F(Summaries, NoCommandGetsOneFromBeforeItBegan) {
  const int64_t first_ns = cache.get(user(0)).taken_ns;
  const int64_t second_ns = cache.get(user(0)).taken_ns;
  EXPECT_NE(second_ns, first_ns);
  EXPECT_NE(cache.get_recent(user(0), steady_time()).taken_ns, second_ns);
}

}  // namespace
}  // namespace penstock::testing
