#pragma once

#include <cstdint>

#include "spool/ledger/spool_lock.h"

namespace penstock::spool {

/// Counts the dispatcher's rounds, so that others can await the end of one.
class Rounds {
 public:
  uint64_t begun() const REQUIRES(spool_lock) { return begun_; }
  uint64_t ended() const REQUIRES(spool_lock) { return ended_; }

  void begin() REQUIRES(spool_lock) { ++begun_; }
  void end() REQUIRES(spool_lock) { ended_ = begun_; }

 private:
  uint64_t begun_ GUARDED_BY(spool_lock) = 0;
  uint64_t ended_ GUARDED_BY(spool_lock) = 0;
};

}  // namespace penstock::spool
