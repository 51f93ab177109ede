#pragma once

#include <cstdint>

#include "spool/api/call.h"
#include "spool/content/space.h"

namespace penstock::spool {

/// The room in the spool that one run of a request has in hand. What it has not taken goes back at the end of
/// the run, so a parked request holds none.
class Room {
 public:
  Room(Space& space, Call& call) : space_(space), call_(call) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room() { space_.correct(bytes_, 0); }

  /// Gets all that the next steps may take, at once. Writers that each brought a block home and then waited
  /// for more would push each other's blocks out again for ever.
  Result<> gather(uint64_t bytes) {
    return space_.is_large_enough_to_overflow() ? fill_to(bytes) : Result<>();
  }

  /// Like Space::reserve(), but what is in hand goes first.
  Result<> take(uint64_t bytes) {
    TRY(fill_to(bytes));
    bytes_ -= bytes;
    return {};
  }

 private:
  Result<> fill_to(uint64_t bytes) {
    if (bytes <= bytes_) return {};
    TRY(space_.reserve(call_, bytes - bytes_));
    bytes_ = bytes;
    return {};
  }

  Space& space_;
  Call& call_;
  uint64_t bytes_ = 0;
};

}  // namespace penstock::spool
