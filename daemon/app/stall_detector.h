#pragma once

#include <memory>
#include <optional>
#include <string>

#include "app/probe.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "control/host.h"
#include "spool/api/admin.h"

namespace penstock {

/// Finds out whether a spool is stuck, and in what, without getting stuck itself. Thread-safe.
class StallDetector {
 public:
  static Result<std::unique_ptr<StallDetector>> open(const std::string& directory, spool::Admin& admin);

  /// Call it about once a second. It does not wait.
  void sample();
  /// Looks now, which takes a few seconds if a stall has only just begun. Anybody's look of less than
  /// `fresh_for` ago will do.
  std::optional<control::Stall> look(Duration fresh_for = {});
  /// What has been found so far. It does not wait.
  std::optional<control::Stall> known() const;

  /// Whether not even a reader can have the spool's lock.
  bool lock_is_stuck() const;
  /// Whether that has lasted although the disk answers. Only then can a restart help.
  bool is_deadlocked() const;

 private:
  StallDetector(const std::string& directory, spool::Admin& admin, Fd file);
  bool is_frozen() const;
  bool sync_hangs() const;

  const std::string name_;
  const Fd file_;
  Probe write_;
  Probe sync_;
  Probe lock_;
  Probe round_;
};

}  // namespace penstock
