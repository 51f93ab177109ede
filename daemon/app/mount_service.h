#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "app/rate_meter.h"
#include "app/stall_detector.h"
#include "app/summary_cache.h"
#include "base/clock.h"
#include "base/mutex.h"
#include "base/result.h"
#include "config/config.h"
#include "control/host.h"
#include "control/snapshot.h"
#include "fuse/mount.h"
#include "spool/api/admin.h"

namespace penstock {

/// One [[mount]]: its spool, the FUSE mount before it and the sender behind it. What it has from ServedMount,
/// and snapshot(), are thread-safe; the rest is for the main thread.
class MountService final : public control::ServedMount {
 public:
  /// Opens the spool and mounts it. `on_unmounted` is called on another thread if somebody else unmounts it.
  static Result<std::unique_ptr<MountService>> mount(const config::Mount& settings,
                                                     std::function<void()> on_unmounted);

  Result<> start_sending(const std::vector<link::Key>& keys);
  /// Tells whether move_to() would refuse, and changes nothing.
  Result<> check_move_to(const config::Mount& settings);
  /// Sends to the `to` of `settings` from now on. After a failure it goes on as before.
  Result<> move_to(const config::Mount& settings);
  void set_spool_limit(uint64_t bytes) { spool_->set_limit(bytes); }
  /// Applies the rate limit and the key.
  void update(const config::Mount& settings, const std::vector<link::Key>& keys);
  /// Call it about once a second. It never waits for the spool.
  void sample();
  bool is_deadlocked() const { return detector_->is_deadlocked(); }
  control::MountSnapshot snapshot(const spool::Caller& caller);

  /// Unmounts, and has all that is closed sent without further delay.
  void begin_drain();
  /// Whether there is no point in waiting longer: all is delivered, or nothing more is being delivered.
  bool drained();
  /// Logs what stays in the spool for the next start, and returns whether anything does.
  bool report_leftovers();
  std::string spool_id() const { return spool_->outbox().spool_id(); }

  const std::string& path() const override { return settings_.path; }
  dev_t device() const override { return device_; }
  const std::vector<std::string>& hold_patterns() const override { return settings_.spool.hold; }
  const std::vector<std::string>& marker_patterns() const override { return settings_.spool.markers; }
  spool::Admin& admin() override { return spool_->admin(); }
  Result<> await_closes() override;
  Result<> check_hides_nothing() const override { return hides_nothing_; }
  std::vector<std::string> obstacles() override;
  std::optional<control::Stall> stall() override { return detector_->look(); }
  control::Figures figures(const spool::Caller& caller) override { return summaries_->get(caller); }
  Result<bench::Report> bench(uint64_t size_bytes, const GoOn& go_on) override;
  std::optional<control::Stall> recent_stall() override;
  control::Figures recent_figures(const spool::Caller& caller, Instant since) override {
    return summaries_->get_recent(caller, since);
  }

 private:
  explicit MountService(config::Mount settings) : settings_(std::move(settings)) {}
  config::Mount target() EXCLUDES(target_mutex_);

  const config::Mount settings_;  ///< As at the start.
  Mutex target_mutex_;
  config::Mount target_ GUARDED_BY(target_mutex_) = settings_;  ///< Those whose `to` is in force.
  std::vector<link::Key> keys_ GUARDED_BY(target_mutex_);
  std::unique_ptr<spool::Spool> spool_;
  std::unique_ptr<StallDetector> detector_;
  std::optional<SummaryCache> summaries_;
  std::unique_ptr<send::Sender> sender_;
  SharedMutex mount_mutex_;
  std::unique_ptr<fuse::Mount> mount_ GUARDED_BY(mount_mutex_);  ///< Empty once the drain has begun.
  dev_t device_ = 0;
  Result<> hides_nothing_;

  Mutex rate_mutex_;
  RateMeter rate_ GUARDED_BY(rate_mutex_);

  std::unique_ptr<spool::Wait> drain_;
  std::array<uint64_t, 3> drain_marks_{};  ///< These change while delivery advances.
  Instant last_advance_;
};

/// The daemon's own user, who sees everything.
spool::Caller own_caller();

}  // namespace penstock
