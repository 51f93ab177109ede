#include "send/lanes.h"

#include <algorithm>
#include <utility>

namespace penstock::send {

void Lanes::enqueue(Transfer& transfer) {
  if (std::exchange(transfer.is_queued, true)) return;
  lines_[static_cast<size_t>(transfer.lane())].push_back(transfer.shared_from_this());
}

void Lanes::fill(MessagePacker& packer) {
  fill_from(Lane::quick, packer);
  const bool small_first = small_lead_bytes_ <= 0;
  for (const Lane lane : {small_first ? Lane::small : Lane::large, small_first ? Lane::large : Lane::small}) {
    const int64_t bytes = lane == Lane::small ? fill_from(lane, packer) : fill_from_large_files(packer);
    // A lane earns no more than one message while it has nothing to send.
    const auto most = static_cast<int64_t>(packer.max_payload_bytes());
    small_lead_bytes_ = std::clamp(small_lead_bytes_ + (lane == Lane::small ? bytes : -bytes), -most, most);
    if (bytes > 0) return;
  }
  fill_from(Lane::ahead, packer);
}

int64_t Lanes::fill_from_large_files(MessagePacker& packer) {
  for (int lane = 0; lane < 2; ++lane) {
    is_turn_of_leaving_ = !is_turn_of_leaving_;
    if (const int64_t bytes = fill_from(is_turn_of_leaving_ ? Lane::leaving : Lane::large, packer))
      return bytes;
  }
  return 0;
}

int64_t Lanes::fill_from(Lane lane, MessagePacker& packer) {
  std::deque<std::shared_ptr<Transfer>>& line = lines_[static_cast<size_t>(lane)];
  const size_t before = packer.payload_bytes();
  while (!line.empty()) {
    const std::shared_ptr<Transfer> transfer = line.front();
    packer.select(transfer);
    if (!transfer->is_over() && transfer->fill(packer) == Transfer::Fill::blocked) {
      if (lane == Lane::large && packer.payload_bytes() > before) {
        line.pop_front();
        line.push_back(transfer);
      }
      break;
    }
    transfer->is_queued = false;
    line.pop_front();
  }
  return static_cast<int64_t>(packer.payload_bytes() - before);
}

void Lanes::prune() {
  for (auto& line : lines_)
    std::erase_if(line, [](const std::shared_ptr<Transfer>& transfer) { return transfer->is_over(); });
}

}  // namespace penstock::send
