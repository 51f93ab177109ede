#pragma once

#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "spool/api/call.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/previews.h"
#include "spool/ledger/power_cut_marker.h"
#include "spool/progress_signal.h"
#include "spool/queue/rename_planner.h"
#include "spool/store/blob_stock.h"

namespace penstock::spool {

class Kernel;

/// Wakes one sleeping thread at the earliest time that anybody asked for. Thread-safe.
class Alarm {
 public:
  void ring_within(Duration delay);
  void sleep();

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  Instant time_;
};

/// What the requests that wait for space know together, so that one asks the ledger for all.
struct Shortage {
  /// Delivery was seen to be able to free space in this round of the pump, which is believed until this time.
  uint64_t hopeful_in_round = 0;
  Instant hopeful_until;
  /// Requests that waited have just got space. Until this time their files count as about to be closed.
  Instant closes_expected_until;
};

/// The parts of a spool and the one lock that they share. No call to the disk that can take long, other than
/// the ledger's own, is made under it.
struct Core {
  Core(Options spool_options, std::unique_ptr<Ledger> opened, Fd data_directory, const Meta& meta);

  /// Runs `body`, which returns a Result or nothing, as one transaction under the lock.
  template <class Body>
  auto transact(Body body) {
    const std::lock_guard lock(mutex);
    return transact_locked(body);
  }

  /// The same for a change by a user or an answer from the destination, whose loss in a power cut must be
  /// noticed.
  template <class Body>
  auto change(Body body) {
    return transact([&] {
      note_change();
      return body();
    });
  }

  template <class Body>
  auto transact_locked(Body& body) {
    if constexpr (std::is_void_v<decltype(body())>) {
      return ledger->transact([&] { return body(), Result<>(); });
    } else {
      decltype(body()) value = fail(Error());
      Result<> done = ledger->transact([&] { return (value = body()) ? Result<>() : fail(value.error()); });
      if (!done) value = fail(std::move(done.error()));
      return value;
    }
  }

  /// Calls `check` in a transaction until it returns true or fails. Gives up as pause() does, and with
  /// ETIMEDOUT once delivery has stood still for the stall timeout.
  Result<> await(Call& call, const std::function<Result<bool>()>& check);

  /// One turn of a wait, with `lock` on the spool's mutex. Fails as Call::check_wanted() does, or with
  /// kNotYet if the call can be parked. Otherwise it returns when it is worth looking again.
  Result<> pause(Call& call, std::unique_lock<std::mutex>& lock);

  /// The node with what its open file knows better. ESTALE if it is gone. In a transaction.
  Result<Node> live_node(Id id);
  /// Under the lock; null if it is not open.
  OpenFile* find_open(Id node);

  const Options options;
  const std::unique_ptr<Ledger> ledger;
  Rows& rows;
  const std::string spool_id;
  const PowerCutMarker witness;
  Tree tree;
  Queue queue;
  BlobStore store;
  BlobStock stock{*ledger, store};
  Planner planner;
  InFlight traffic;
  RenamePlanner mover;
  Previews previews;
  std::unordered_map<Id, std::shared_ptr<OpenFile>> open_files;

  std::mutex mutex;
  /// Signals seals, answers from the destination and freed space.
  ProgressSignal progressed;
  Shortage shortage;
  /// Of the pump.
  Alarm alarm;
  uint64_t rounds_begun = 0;
  uint64_t rounds_ended = 0;
  /// Tells the sender that there may be news. Thread-safe.
  std::function<void()> notify_sender;
  /// Tells the kernel that a node changed behind its back. Under the lock.
  std::function<void(Id)> notify_kernel;
  /// Null while nothing is mounted. Copy it under the lock, and call it without.
  std::shared_ptr<Kernel> kernel;
  /// The directories that the kernel knows, and how often it was told of each.
  std::unordered_map<Id, uint64_t> directory_lookups;
  std::condition_variable directory_forgotten;
  /// Names that have left the listing while their node stays, and that the kernel has yet to be told of.
  std::vector<Name> stale_names;

 private:
  void note_change();

  uint64_t changes_;
};

}  // namespace penstock::spool
