#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/runtime.h"
#include "chance.h"
#include "story.h"

namespace penstock::simulation {

/// The runtime of one simulated daemon, with its event loop. It has no threads: a task of an executor takes
/// a seeded time, and then has all of its effect at once.
class Process final : public Runtime {
 public:
  /// All processes share the story's clock and one stream of chance.
  Process(const Story& story, Chance& chance);
  ~Process() override;

  Instant now() const override { return story_.now(); }
  int64_t wall_ns() const override;
  std::unique_ptr<Executor> make_executor(std::string name, size_t most_threads) override;
  std::string random_bytes(size_t count) override;

  EventLoop& loop() { return *loop_; }

  /// Runs the task that is most overdue, if one is due.
  bool run_task();
  void run_loop();
  /// When run_task() will next have something to do.
  Instant next_task() const;
  bool has_tasks() const;

  /// Runs all tasks now, whatever their time.
  void finish_tasks();
  /// From now on an executor that is destroyed drops its tasks.
  void die() { is_dead_ = true; }

  bool is_loop_stopped = false;
  bool are_threads_stopped = false;

 private:
  class Threads;

  Duration task_duration();
  Threads* soonest() const;

  const Story& story_;
  Chance& chance_;
  bool is_dead_ = false;
  std::vector<Threads*> executors_;
  std::unique_ptr<EventLoop> loop_;
};

}  // namespace penstock::simulation
