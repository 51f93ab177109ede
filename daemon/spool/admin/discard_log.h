#pragma once

#include <deque>

#include "spool/api/admin.h"

namespace penstock::spool {

/// What `discard` and `forget` have lately taken out of the ledger. A wait that is under way would otherwise
/// find nothing left to do, and succeed. Use it under the spool's lock.
struct DiscardLog {
  static constexpr size_t kMostKept = 4096;

  struct Discard {
    Id at = 0;
    std::string path;
    Attributes attributes;
  };

  void add(Discard discard) {
    latest_at = discard.at;
    discards.push_back(std::move(discard));
    if (discards.size() <= kMostKept) return;
    complete_after = discards.front().at;
    discards.pop_front();
  }

  std::deque<Discard> discards;
  Id complete_after = 0;  ///< Discards up to this id are no longer known one by one.
  Id latest_at = 0;       ///< An id taken at the latest discard or forget.
};

}  // namespace penstock::spool
