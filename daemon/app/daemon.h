#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "app/mount_service.h"
#include "app/spool_register.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "config/config.h"
#include "control/host.h"
#include "control/server.h"
#include "control/snapshot.h"
#include "receive/receiver.h"
#include "spool/api/admin.h"

namespace penstock {

/// All that one configuration describes, running. What it has from control::Host is thread-safe; the rest is
/// for the main thread. Destruction stops everything at once, and loses nothing.
class Daemon final : public control::Host {
 public:
  /// Returns once the mounts are up, the receiver listens and, last, the control socket answers.
  /// `on_unmounted` is called on another thread, with the path, if somebody else unmounts a mount.
  static Result<std::unique_ptr<Daemon>> start(config::Config config,
                                               const std::function<void(std::string)>& on_unmounted);

  const config::Config& config() const { return config_; }

  /// Reads the configuration again, and applies the keys that config::is_reloadable() names: all of them
  /// or, after a mistake, none. Status shows a mistake until a later reload succeeds.
  void reload();

  /// Call it about once a second, for the rates and to find stalls.
  void sample();
  /// As far as sample() has found. A disk that hangs is no deadlock.
  bool is_deadlocked() const;

  /// Shows a problem of the whole daemon in status, and logs it once. An empty message ends it.
  void set_problem(const std::string& topic, const std::string& message);

  /// Takes no more files, and sends what it has.
  void begin_drain();
  bool drained();
  void report_leftovers();

  std::vector<control::ServedMount*> mounts() override;
  control::Snapshot snapshot(const spool::Caller& caller) override;
  bool draining() const override { return draining_; }
  std::vector<control::StraySpool> stray_spools() const override { return spools_.strays(); }
  void give_up_stray_spools(const std::string& mount) override { spools_.give_up_strays(mount); }
  Result<> acknowledge_exports() override;

 private:
  explicit Daemon(config::Config config) : config_(std::move(config)) {}
  Result<> lock_state();
  Result<> start_receiver(const std::vector<link::Key>& keys);
  Result<> add_mount(const config::Mount& mount, std::function<void()> on_unmounted);
  void register_spools();
  Result<> apply_config_file();
  control::ReceiverSnapshot receiver_snapshot(const spool::Caller& caller);

  config::Config config_;
  std::vector<config::Mount> typed_mounts_;  ///< With their places unresolved, by which a reload knows them.
  const int64_t started_ns_ = wall_time_ns();
  std::atomic<bool> draining_ = false;
  bool spools_are_registered_ = false;

  Mutex mutex_;
  std::map<std::string, std::string> problems_ GUARDED_BY(mutex_);
  RateMeter receive_rate_ GUARDED_BY(mutex_);
  std::map<std::string, RateMeter> sender_rates_ GUARDED_BY(mutex_);

  // These stop in the reverse order, so that nothing is used after it has gone.
  Fd state_lock_;
  SpoolRegister spools_;
  std::unique_ptr<receive::Receiver> receiver_;
  std::vector<std::unique_ptr<MountService>> mounts_;
  std::unique_ptr<control::Server> server_;
};

}  // namespace penstock
