#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>

#include "send/message_packer.h"
#include "send/transfers/transfer.h"

namespace penstock::send {

/// Decides whose commands go into the next message. It belongs to the sender's loop.
class Lanes {
 public:
  /// Does nothing if the transfer is in line already.
  void enqueue(Transfer& transfer);
  /// Fills the open message.
  void fill(MessagePacker& packer);
  /// Forgets the transfers that are over.
  void prune();

 private:
  /// Returns the payload that was added.
  int64_t fill_from(Lane lane, MessagePacker& packer);

  int64_t fill_from_large_files(MessagePacker& packer);

  std::array<std::deque<std::shared_ptr<Transfer>>, kLaneCount> lines_;
  int64_t small_lead_bytes_ = 0;  ///< How much more the small lane has lately sent than the large one.
  bool is_turn_of_leaving_ = false;
};

}  // namespace penstock::send
