// Which address a dialer tries when.

#include "link/ways.h"

#include "rig.h"

namespace penstock::testing {
namespace {

using Groups = std::vector<std::vector<size_t>>;

class ThreeWays : public ::testing::Test {
 protected:
  /// Lets every strand join that may, and returns how many each way has.
  std::vector<size_t> join_all() {
    while (const std::optional<size_t> way = ways_.take_turn(now_)) ways_.note_joined(*way);
    std::vector<size_t> strands;
    for (const link::Way& way : ways_.all()) strands.push_back(way.strands);
    return strands;
  }

  const Error cause_{ECONNRESET, "broken"};
  Instant now_ = Instant() + 100h;
  link::Ways ways_{{{"a"}, {"b"}, {"c"}}, link::Timeouts()};
};

TEST_F(ThreeWays, StrandsAreSharedOutAmongThoseOfTheSameReceiver) {
  ways_.begin_link(1, 8, 7);
  EXPECT_EQ(ways_.take_turn(now_), 0U);
  ways_.note_other_receiver(0);
  EXPECT_EQ(join_all(), (std::vector<size_t>{0, 4, 4}));
}

TEST_F(ThreeWays, ThoseThatHaveFailedComeLastAndTakeTurns) {
  EXPECT_EQ(ways_.order(), (Groups{{0, 1, 2}}));
  ways_.note_unreachable(1, cause_, now_);
  ways_.note_unreachable(0, cause_, now_);
  EXPECT_EQ(ways_.order(), (Groups{{2}, {1}, {0}}));
  ways_.begin_link(2, 1, 7);
  ways_.note_link_failed(cause_, now_);
  EXPECT_EQ(ways_.order(), (Groups{{}, {1}, {0}, {2}}));
}

TEST_F(ThreeWays, OneThatKeepsBreakingLinksIsPausedForLongerEachTime) {
  ways_.begin_link(0, 3, 7);
  for (const Duration pause : {5s, 10s, 20s, 40s}) {
    EXPECT_EQ(join_all(), (std::vector<size_t>{1, 1, 1}));
    ways_.note_broken(2, cause_, now_);
    ways_.note_link_failed(cause_, now_);
    EXPECT_EQ(ways_.order(), (Groups{{0, 1}, {2}}));
    ways_.begin_link(0, 3, 7);
    EXPECT_EQ(join_all(), (std::vector<size_t>{1, 1, 0}));
    EXPECT_EQ(ways_.next_turn(now_), now_ + pause);
    now_ += pause;
  }
}

TEST_F(ThreeWays, ARestartOfTheReceiverIsBlamedOnNone) {
  ways_.begin_link(0, 3, 7);
  join_all();
  ways_.note_broken(2, cause_, now_);
  ways_.begin_link(0, 3, 8);
  EXPECT_EQ(join_all(), (std::vector<size_t>{1, 1, 1}));
}

}  // namespace
}  // namespace penstock::testing
