#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "spool/api/options.h"
#include "spool/order/barrier_scope.h"
#include "spool/order/unqueued.h"
#include "spool/queue/planner.h"
#include "spool/queue/removed_names.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// Lets markers, symbolic links and renamed directories pass once what they announce has arrived.
///
/// A barrier that finds a step in its scope is parked on it, and costs nothing until that has gone. Unlike a
/// conflict, this may point to a later step, so three rules keep waits from forming a circle:
///
/// - It parks on the end of that step's conflicts, which can get no new ones.
/// - It never parks on what waits for it. If it can, it goes to the end of the queue instead, or else
///   sends there a barrier that is parked on it and holds up a rename.
/// - A removal waits for nothing that waits for a removal. See RemovalOrder.
class Barriers {
 public:
  struct Parts {
    const Options& options;
    Tree& tree;
    Planner& planner;
    Withdrawal& withdrawal;
    const RemovedNames& removed;
    ClosingFiles closing_files;
    /// Called after the commit, with a step that the sender should give up if it has it.
    std::function<void(Id)> cancel;
  };

  explicit Barriers(Parts parts) : parts_(std::move(parts)) {}

  /// Examines a slice of those that are due. Returns whether there may be more.
  bool advance(Transaction& tx) REQUIRES(spool_lock);

  /// For people: the path and the owner of something that a barrier waits for.
  struct Awaited {
    std::string path;
    uint32_t owner = 0;
  };
  std::optional<Awaited> awaited_by(Transaction& tx, const Step& barrier) const;

  /// Has a barrier wait for nothing but its conflicts.
  void overrule(Transaction& tx, const Step& barrier);

 private:
  void abandon_removed_directories(Transaction& tx);
  void examine(Transaction& tx, const Step& barrier, const Unqueued& unqueued) REQUIRES(spool_lock);
  bool drop_if_superseded(Transaction& tx, const Step& barrier);
  bool await_unqueued(Transaction& tx, const BarrierScope& scope, const Unqueued& unqueued);
  bool await_step(Transaction& tx, const BarrierScope& scope, const Step& step);
  bool await_relinks(Transaction& tx, const BarrierScope& scope);
  bool go_to_end(Transaction& tx, const Step& barrier);
  bool make_way(Transaction& tx, const Step& front, const Step& barrier);
  void take_back_below(Transaction& tx, const std::string& path);
  void enqueue_names(Transaction& tx, const Name& last);

  const Parts parts_;
};

}  // namespace penstock::spool
