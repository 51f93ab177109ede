#pragma once

#include <deque>
#include <map>

#include "base/fd.h"
#include "base/summer.h"
#include "receive/link_context.h"
#include "receive/payload.h"

namespace penstock::receive {

/// Feeds the pieces of one stream to its summers, each of which works on a thread of its own beside the
/// writes. A piece keeps its credit meanwhile, so a slow sum slows its sender. It belongs to the receiver's
/// loop, and it and the summers must last until is_idle().
class SumFeeder {
 public:
  struct Piece {
    uint64_t offset = 0;
    Bytes bytes;
    SharedPayload payload;
  };

  explicit SumFeeder(LinkContext& context) : context_(context) {}

  void feed(Summer& summer, Piece piece);
  bool is_idle() const { return lines_.empty(); }

 private:
  void start(Summer& summer);

  LinkContext& context_;
  std::map<Summer*, std::deque<Piece>> lines_;  ///< The first of each are being summed.
};

}  // namespace penstock::receive
