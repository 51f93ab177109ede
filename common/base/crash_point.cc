#include "base/crash_point.h"

#include <unistd.h>

#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <string>

namespace penstock {
namespace {

struct Plan {
  std::string name;
  int passage = 1;
};

Plan read_plan() {
  const char* const setting = ::secure_getenv("PENSTOCK_CRASH_AT");
  const std::string_view text = setting != nullptr ? setting : "";
  Plan plan{std::string(text.substr(0, text.find(':')))};
  if (plan.name.size() < text.size()) {
    std::from_chars(text.data() + plan.name.size() + 1, text.data() + text.size(), plan.passage);
  }
  return plan;
}

}  // namespace

void crash_point(std::string_view name) {
  static const Plan plan = read_plan();
  static std::atomic<int> passages = 0;
  if (name == plan.name && ++passages == plan.passage) ::kill(::getpid(), SIGKILL);
}

}  // namespace penstock
