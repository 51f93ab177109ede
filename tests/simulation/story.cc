#include "story.h"

#include <cstdint>
#include <cstdio>

namespace penstock::simulation {

void Story::add(const std::string& text) {
  const int64_t ns = Duration(now_ - kStart).count();
  lines_.push_back(fmt::format("{:4}.{:09} {}", ns / 1'000'000'000, ns % 1'000'000'000, text));
  if (echo_) fmt::print(stderr, "{}\n", lines_.back());
}

}  // namespace penstock::simulation
