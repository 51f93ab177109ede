#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "spool/dispatch/in_flight.h"
#include "spool/ledger/alarm.h"
#include "spool/ledger/spool_lock.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// What the requests that wait for space ask of Overflow, and what that has found.
class Pressure {
 public:
  enum class Need {
    none,
    copies,  ///< Give up the copies of delivered files that are open.
    blocks,  ///< Send blocks out of the spool as well: nothing else can free any space.
  };

  Pressure(Alarm& dispatcher_alarm, const SpaceAccount& account, const InFlight& in_flight)
      : alarm_(dispatcher_alarm), account_(account), in_flight_(in_flight) {}

  void ask(Need need) REQUIRES(spool_lock) {
    if (need <= need_) return;
    need_ = need;
    alarm_.ring_now();
  }
  Need need() const REQUIRES(spool_lock) { return need_; }

  // For Overflow.
  Need begin_relief() REQUIRES(spool_lock) {
    relief_ = Relief{need_, situation()};
    return need_;
  }
  void end_relief(bool has_found_blocks, Instant now) REQUIRES(spool_lock) {
    const Relief relief = std::exchange(relief_, std::nullopt).value();
    if (relief.need == Need::blocks && !has_found_blocks) dead_end_ = {relief.began_in, now + kBelief};
    if (relief.need == need_) need_ = Need::none;
  }

  /// While Overflow is at work, space may come free though no block is on its way any more.
  bool is_relieving() const REQUIRES(spool_lock) { return relief_.has_value(); }
  /// Whether a search has found no blocks, and nothing has happened since it began that could make some.
  bool can_nothing_leave(Instant now) const REQUIRES(spool_lock) {
    return dead_end_.situation == situation() && now < dead_end_.believed_until;
  }

 private:
  /// Long enough for each parked request to hear of it.
  static constexpr Duration kBelief = std::chrono::seconds(3);

  /// Blocks become free to leave by being written, and by the end of an upload that reads them. Both counts
  /// only grow: a spool that is as full as before may be full of something else.
  struct Situation {
    uint64_t reservations = 0;
    uint64_t answers = 0;

    bool operator==(const Situation&) const = default;
  };
  struct Relief {
    Need need = Need::none;
    Situation began_in;
  };
  struct DeadEnd {
    Situation situation;
    Instant believed_until;
  };

  Situation situation() const REQUIRES(spool_lock) { return {account_.reservations(), in_flight_.answers()}; }

  Alarm& alarm_;
  const SpaceAccount& account_;
  const InFlight& in_flight_;
  Need need_ GUARDED_BY(spool_lock) = Need::none;
  std::optional<Relief> relief_ GUARDED_BY(spool_lock);
  DeadEnd dead_end_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
