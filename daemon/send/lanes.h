#pragma once

#include <array>
#include <deque>
#include <memory>

#include "send/job.h"

namespace penstock::send {

/// Decides whose commands go into the next message. It belongs to the sender's loop.
class Lanes {
 public:
  /// Does nothing if the job is in line already.
  void enqueue(Job& job);
  /// Fills the open message.
  void fill(Outgoing& out);
  /// Forgets the jobs that are over.
  void prune();

 private:
  /// Returns the payload that was added.
  int64_t fill_from(Lane lane, Outgoing& out);

  std::array<std::deque<std::shared_ptr<Job>>, 4> lines_;
  int64_t small_lead_bytes_ = 0;  ///< How much more the small lane has lately sent than the large one.
};

}  // namespace penstock::send
