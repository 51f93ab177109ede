#include "base/crash_point.h"

#include <pthread.h>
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

Plan read_plan(const char* variable) {
  const char* const setting = ::secure_getenv(variable);
  const std::string_view text = setting != nullptr ? setting : "";
  Plan plan{std::string(text.substr(0, text.find(':')))};
  if (plan.name.size() < text.size()) {
    std::from_chars(text.data() + plan.name.size() + 1, text.data() + text.size(), plan.passage);
  }
  return plan;
}

}  // namespace

void crash_point(std::string_view name) {
  static const Plan crash = read_plan("PENSTOCK_CRASH_AT");
  static const Plan stall = read_plan("PENSTOCK_STALL_AT");
  static std::atomic<int> passages = 0;
  if (name == crash.name && ++passages == crash.passage) ::kill(::getpid(), SIGKILL);
  if (name == stall.name && ++passages == stall.passage) ::pthread_kill(::pthread_self(), SIGSTOP);
}

}  // namespace penstock
