#include "simulation.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "base/log.h"

namespace penstock::simulation {
namespace {

constexpr int kSteps = 100;

std::vector<uint64_t> seed_range(uint64_t first, uint64_t count) {
  std::vector<uint64_t> seeds(count);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

std::vector<uint64_t> default_seeds() { return seed_range(1, 85); }

std::vector<uint64_t> chosen_seeds() {
  const char* const range = ::secure_getenv("PENSTOCK_SEEDS");
  if (range == nullptr) return default_seeds();
  char* rest = nullptr;
  const uint64_t first = std::strtoull(range, &rest, 10);
  const uint64_t count = *rest == ':' ? std::strtoull(rest + 1, nullptr, 10) : 0;
  if (count == 0) throw std::invalid_argument("PENSTOCK_SEEDS must be FIRST:COUNT");
  return seed_range(first, count);
}

/// With `echo`, the story and the daemons' log are printed as they happen.
Story run_seed(uint64_t seed, bool echo = false) {
  ::umask(022);
  log::set_level(echo ? log::Level::debug : log::Level::error);
  fmt::print(stderr, "seed {}\n", seed);  // A CHECK or a sanitizer ends the program without another word.
  Story story(echo);
  size_t told = 0;  // What follows these lines is the teardown.
  try {
    Simulation simulation(seed, story, markers());
    try {
      simulation.run(kSteps);
    } catch (...) {
      told = story.lines().size();
      throw;
    }
  } catch (const std::exception& broken) {
    std::string text;
    for (size_t line = 0; line < told && !echo; ++line) text += story.lines()[line] + "\n";
    ADD_FAILURE() << fmt::format(
        "{}seed {}: {}\nTo replay it: PENSTOCK_SEEDS={}:1 {} --gtest_filter=Simulation.KeepsEveryPromise",
        text, seed, broken.what(), seed, program_invocation_name);
  }
  return story;
}

TEST(Simulation, KeepsEveryPromise) {
  const std::vector<uint64_t> seeds = chosen_seeds();
  for (const uint64_t seed : seeds) run_seed(seed, seeds.size() == 1);
}

TEST(Simulation, ASeedReplaysItsRunExactly) {
  const std::vector<uint64_t> seeds = chosen_seeds();
  for (size_t index = 0; index < seeds.size(); index += 8) {
    const uint64_t seed = seeds[index];
    const std::vector<std::string> first = run_seed(seed).lines();
    const std::vector<std::string> second = run_seed(seed).lines();
    ASSERT_GT(first.size(), size_t{kSteps});
    const auto [one, other] = std::ranges::mismatch(first, second);
    ASSERT_EQ(one == first.end() ? "the end" : *one, other == second.end() ? "the end" : *other)
        << "seed " << seed;
  }
}

TEST(Simulation, ObjectsWhenMarkersAreSwitchedOff) {
  ::umask(022);
  log::set_level(log::Level::error);
  for (const uint64_t seed : default_seeds()) {
    Story story(false);
    try {
      Simulation(seed, story, {}).run(kSteps);
    } catch (const std::runtime_error& broken) {
      EXPECT_NE(std::string_view(broken.what()).find("has appeared at the destination"),
                std::string_view::npos)
          << broken.what();
      return;
    }
  }
  FAIL() << "no seed has noticed";
}

TEST(Simulation, SeedsMeetEveryActionAndEveryKindOfTrouble) {
  if (chosen_seeds() != default_seeds()) GTEST_SKIP() << "PENSTOCK_SEEDS asks for other seeds";
  std::set<std::string> missing = {
      "the sender dies with operations out",
      "the sender dies with files open",
      "a receiver dies with work pending",
      "a receiver stalls with work pending",
      "a receiver is left behind with work pending",
      "a receiver that was left behind goes on",
      "the sender changes over by itself",
      "a link is cut with operations out",
      "an answer is lost",
      "a payload is damaged",
      "a hello is refused",
      "a refused change may stand",
      "a stream resumes",
      "blocks go ahead",
      "a wait succeeds",
      "a wait for a path succeeds",
      "a wait fails",
      "a put succeeds",
      "a put fails",
      "a marker follows its data",
      "a link follows its data",
      "a directory follows its data",
      "a removed checkpoint is finished",
      "fence done",
      "fence refused",
      "fetch done",
      "fetch interrupted",
      "a fault strikes under a parked call",
      "the sender dies with batches out",
      "batch with a kept file done",
      "batch with a kept file refused",
      "batch with a kept file interrupted",
      "fetch with a kept file done",
      "file with a kept file done",
      "file with a kept file interrupted",
      "file that borrows done",
      "file that borrows interrupted",
      "keep done",
      "release done",
      "a write fails in an outage",
      "an append does not wait for its block",
      "a removed file is read",
      "a removed kept file is noticed",
      "a damaged kept file is noticed",
      "an open log grows in place",
  };
  for (const std::string kind : {"file", "directory", "symlink", "link", "rename", "remove", "attributes"}) {
    for (const char* const outcome : {" done", " refused", " interrupted"}) missing.insert(kind + outcome);
  }
  for (const Action& action : operations()) missing.emplace(action.name);
  for (const Action& action : large_operations()) missing.emplace(action.name);
  for (const Action& action : faults()) missing.emplace(action.name);
  std::vector<uint64_t> seeds = default_seeds();
  std::ranges::stable_partition(seeds, has_small_spool);
  // Any change of timing gives each seed another run, so what is rare may take some more.
  std::ranges::copy(seed_range(1'000'000, 40), std::back_inserter(seeds));
  std::ranges::copy(seed_range(86, 300), std::back_inserter(seeds));
  for (const uint64_t seed : seeds) {
    if (missing.empty()) break;
    const auto needs_small_spool = [](const std::string& event) {
      return event.find("kept file") != std::string::npos || event.find("batch") != std::string::npos;
    };
    if (seed >= 1'000'000 && std::ranges::none_of(missing, needs_small_spool)) continue;
    const Story story = run_seed(seed);
    for (const std::string& event : story.met()) missing.erase(event);
  }
  EXPECT_EQ(missing, std::set<std::string>());
}

}  // namespace

}  // namespace penstock::simulation
