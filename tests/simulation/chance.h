#pragma once

#include <cstdint>
#include <iterator>
#include <random>

#include "base/clock.h"

namespace penstock::simulation {

/// Choices that follow from a seed. It avoids the standard distributions, which differ between libraries.
/// Draw once in a statement: compilers differ in the order in which they evaluate arguments.
class Chance {
 public:
  explicit Chance(uint64_t seed) : random_(seed) {}

  uint64_t any() { return random_(); }
  uint64_t below(uint64_t count) { return random_() % count; }
  bool one_in(uint64_t count) { return below(count) == 0; }

  template <class Range>
  auto& among(Range& choices) {
    return *std::next(std::begin(choices), static_cast<ptrdiff_t>(below(std::size(choices))));
  }

  /// Each doubling from `shortest` on is as likely as any other.
  Duration between(Duration shortest, Duration longest) {
    uint64_t doublings = 1;
    while (shortest * (int64_t{2} << doublings) <= longest) ++doublings;
    const Duration least = shortest * (int64_t{1} << below(doublings));
    return least + Duration(below(least.count()));
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace penstock::simulation
