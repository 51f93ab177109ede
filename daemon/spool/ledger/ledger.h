#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "spool/ledger/alarm.h"
#include "spool/ledger/ledger_file.h"
#include "spool/ledger/power_cut_marker.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Runs the spool's transactions, one at a time, and draws the consequences of each: it has the touched nodes
/// derived before the commit, and after it wakes the dispatcher and tells the observers. Thread-safe.
///
/// A commit survives the death of the process at once, and a power cut after the next sync().
class Ledger {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_commit(const Changes& changes) REQUIRES(spool_lock) = 0;
  };

  using Deriver = std::function<void(Transaction&, const std::map<Id, TouchedNode>&)>;

  /// The rows that one slice of a long job should read or write, at a few microseconds each.
  static constexpr size_t kRowsPerSlice = 512;

  Ledger(LedgerFile& file, SpoolMutex& mutex, Alarm& dispatcher_alarm, Runtime& runtime)
      : file_(file),
        mutex_(mutex),
        alarm_(dispatcher_alarm),
        runtime_(runtime),
        meta_(file.meta_at_start()) {}

  /// Set these before there is a second thread.
  void set_deriver(Deriver deriver) { deriver_ = std::move(deriver); }
  void set_marker(PowerCutMarker marker) { marker_ = std::move(marker); }

  /// Runs `body(Transaction&)`, which returns a Result, a plain value or nothing. Any error rolls it back. On
  /// a full disk the reserve is given up and `body` runs again.
  template <class Body>
  auto transact(const Body& body) EXCLUDES(spool_lock) {
    const SpoolLock lock(mutex_);
    return transact_locked(body);
  }

  /// The same for a change by a user or an answer from the destination, whose loss in a power cut must be
  /// noticed.
  template <class Body>
  auto change(const Body& body) EXCLUDES(spool_lock) {
    const SpoolLock lock(mutex_);
    return change_locked(body);
  }

  template <class Body>
  auto change_locked(const Body& body) REQUIRES(spool_lock) {
    return transact_locked([&](Transaction& tx) REQUIRES(spool_lock) {
      count_change(tx);
      return body(tx);
    });
  }

  template <class Body>
  auto transact_locked(const Body& body) REQUIRES(spool_lock) {
    using Value = std::invoke_result_t<const Body&, Transaction&>;
    typename ResultFor<Value>::Type result = fail(Error());
    Result<> done = run([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
      if constexpr (std::is_void_v<Value>) {
        body(tx);
        result = Result<>();
      } else {
        result = body(tx);
      }
      return result ? Result<>() : fail(result.error());
    });
    if (!done) result = fail(std::move(done.error()));
    return result;
  }

  /// For a long job: runs `slice` in one transaction after another, with room for others in between, until it
  /// returns false.
  Result<> in_slices(const std::function<bool(Transaction&)>& slice) EXCLUDES(spool_lock);

  /// Makes all earlier commits durable. Callers share one sync. A failure is final.
  Result<> sync() EXCLUDES(spool_lock) { return file_.sync(); }
  /// What is wrong with the ledger, with the remedy; empty if nothing is.
  std::string problem() const REQUIRES(spool_lock) { return file_.problem(); }

  void add_observer(Observer& observer) REQUIRES(spool_lock) { observers_.push_back(&observer); }
  void remove_observer(Observer& observer) REQUIRES(spool_lock) { std::erase(observers_, &observer); }

  SpoolMutex& mutex() const { return mutex_; }
  Runtime& runtime() const { return runtime_; }
  Ids& ids() { return ids_; }

 private:
  template <class Value>
  struct ResultFor {
    using Type = Result<Value>;
  };
  template <class Value>
  struct ResultFor<Result<Value>> {
    using Type = Result<Value>;
  };

  using Body = std::function<Result<>(Transaction&)>;

  Result<> run(const Body& body) REQUIRES(spool_lock);
  Result<> commit(Transaction& tx, const Body& body) REQUIRES(spool_lock);
  void take_effect(Transaction& tx, bool wrote) REQUIRES(spool_lock);
  static void count_change(Transaction& tx);

  LedgerFile& file_;
  SpoolMutex& mutex_;
  Alarm& alarm_;
  Runtime& runtime_;
  Deriver deriver_;
  PowerCutMarker marker_;
  Ids ids_;
  Meta meta_ GUARDED_BY(spool_lock);
  std::vector<Observer*> observers_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
