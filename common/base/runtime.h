#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/task.h"

namespace penstock {

/// Runs blocking work away from its caller. Thread-safe. The caller bounds how much it submits. Destruction
/// finishes all submitted tasks.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void submit(Task task) = 0;
};

/// All that makes two runs of the same input differ: time, threads and chance. This class gives the real
/// ones; the simulation overrides them, so that a seed replays a run. Thread-safe.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// Monotonic time, for deadlines.
  virtual Instant now() const;
  /// As wall_time_ns().
  virtual int64_t wall_ns() const;

  /// Its tasks start in order of submission, up to `most_threads` at a time.
  virtual std::unique_ptr<Executor> make_executor(std::string name, size_t most_threads);
  virtual std::string random_bytes(size_t count);
};

Runtime& system_runtime();

}  // namespace penstock
