#pragma once

#include <memory>
#include <vector>

#include "spool/api/call.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// Work on files that no request asks for. It needs their content's lock, for which the dispatcher must not
/// wait.
class Chore {
 public:
  virtual ~Chore() = default;
  /// Asked after each round.
  virtual bool is_due() REQUIRES(spool_lock) = 0;
  virtual void run() EXCLUDES(spool_lock) = 0;
};

/// The call of a chore. It never waits, but tries again after a later round.
class ChoreCall final : public Call {
 public:
  User user() const override { return {}; }
  void step_aside() override {}
  bool can_park() const override { return true; }
};

/// Runs chores, one at a time, on a thread of their own.
class Chores {
 public:
  Chores(Ledger& ledger, Alarm& dispatcher_alarm, std::vector<Chore*> chores)
      : ledger_(ledger),
        alarm_(dispatcher_alarm),
        chores_(std::move(chores)),
        executor_(ledger.runtime().make_executor("spool-chores", 1)) {}

  void start_due() EXCLUDES(spool_lock);

 private:
  Ledger& ledger_;
  Alarm& alarm_;
  const std::vector<Chore*> chores_;
  bool is_running_ GUARDED_BY(spool_lock) = false;
  bool has_missed_round_ GUARDED_BY(spool_lock) = false;
  const std::unique_ptr<Executor> executor_;
};

}  // namespace penstock::spool
