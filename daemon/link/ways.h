#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "link/address.h"
#include "link/endpoint.h"
#include "link/settings.h"

namespace penstock::link {

/// What a dialer knows of its addresses: in which order to try them for a link, and over which of them its
/// strands should go. They are named by their index. Plain arithmetic, with no I/O and no clock.
class Ways {
 public:
  Ways(std::vector<Address> addresses, const Timeouts& timeouts);

  const std::vector<Way>& all() const { return ways_; }

  /// Groups, to be tried in order. The first has the ways against which nothing speaks, led by those of the
  /// latest link, so that a receiver that works is kept. Each other follows alone, the oldest failure first.
  std::vector<std::vector<size_t>> order() const;

  /// A link with room for `strands` has been made over `way`, to the process that `listener` stands for.
  void begin_link(size_t way, size_t strands, uint64_t listener);
  void end_link();
  size_t lead() const { return lead_; }

  /// The way over which another strand should join now, if any. It counts as joining from then on.
  std::optional<size_t> take_turn(Instant now);
  /// When take_turn() may have news, unless something else changes first.
  std::optional<Instant> next_turn(Instant now) const;
  /// One of these ends each turn.
  void note_joined(size_t way);
  void note_other_receiver(size_t way);
  void note_not_joined(size_t way, const Error& cause, Instant now);

  /// No link could be made over it.
  void note_unreachable(size_t way, const Error& cause, Instant now);
  /// Its strand has broken, and with it the link.
  void note_broken(size_t way, const Error& cause, Instant now);
  /// The latest link has failed. Unless a strand is to blame, all of its ways are.
  void note_link_failed(const Error& cause, Instant now);

 private:
  struct Record {
    bool was_in_link = false;
    size_t joining = 0;
    uint64_t failure = 0;  ///< Counts up over all ways. 0: none since it last worked.
    Instant paused_until;
    Duration retry_pause{0};
    Duration break_pause{0};
    Instant broken_at;
  };

  /// How many strands each way should have. One that is paused keeps its share for its return.
  std::vector<size_t> shares() const;
  void pause(size_t way, const Error& cause, Instant until);
  void forgive(size_t way);

  const Timeouts timeouts_;
  std::vector<Way> ways_;
  std::vector<Record> records_;
  uint64_t failures_ = 0;
  size_t lead_ = 0;
  size_t most_strands_ = 0;  ///< 0 while there is no link.
  uint64_t listener_ = 0;
  bool has_culprit_ = false;
};

}  // namespace penstock::link
