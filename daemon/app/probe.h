#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/thread_pool.h"

namespace penstock {

/// Makes a call that may never return, on a thread of its own, so that others can ask how long it has been
/// out. However often it is started, one thread is all that can get stuck. Thread-safe. Destruction waits
/// for the call.
class Probe {
 public:
  Probe(std::string name, std::function<void()> call) : call_(std::move(call)), thread_(std::move(name), 1) {}

  /// Unless it is out already, or was last started less than `fresh_for` ago.
  void start(Duration fresh_for = {});
  /// Returns when the call does, or when it has been out for `patience`.
  void await(Duration patience);
  /// 0 unless it is out.
  Duration out_for() const;

 private:
  const std::function<void()> call_;
  mutable Mutex mutex_;
  Condition returned_;
  std::optional<Instant> out_since_ GUARDED_BY(mutex_);
  Instant last_start_ GUARDED_BY(mutex_);
  ThreadPool thread_;
};

}  // namespace penstock
