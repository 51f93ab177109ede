#include "spool/store/space_account.h"

#include <algorithm>
#include <map>

#include "spool/ledger/ledger_file.h"

namespace penstock::spool {
namespace {

/// Data leaves this much of the disk to the ledger, on top of its reserve.
constexpr uint64_t kDiskMarginBytes = LedgerFile::kReserveBytes;
/// The disk is asked for its free space again after this much, as others may be filling it too.
constexpr uint64_t kDiskAllowanceBytes = 16 * kMiB;
constexpr Duration kGatherGarbage = std::chrono::milliseconds(50);

uint64_t usable_disk_bytes(int fd) {
  return std::max(free_disk_bytes(fd), kDiskMarginBytes) - kDiskMarginBytes;
}

}  // namespace

void SpaceAccount::set_limit(uint64_t bytes) {
  // The end of a round wakes those who wait for space.
  if (limit_bytes_.exchange(bytes) != bytes) alarm_.ring_now();
}

bool SpaceAccount::try_reserve(uint64_t bytes) {
  if (bytes == 0) return true;
  if (const uint64_t limit = limit_bytes_; limit != 0 && used_bytes_ + bytes > limit) return false;
  if (bytes > disk_allowance_bytes_) {
    disk_allowance_bytes_ = std::min(usable_disk_bytes(blobs_.directory()), bytes + kDiskAllowanceBytes);
    if (bytes > disk_allowance_bytes_) return false;
  }
  disk_allowance_bytes_ -= bytes;
  used_bytes_ += bytes;
  ++reservations_;
  return true;
}

void SpaceAccount::correct(uint64_t reserved_bytes, uint64_t taken_bytes) {
  if (reserved_bytes == taken_bytes) return;
  const SpoolLock lock(mutex_);
  used_bytes_ += taken_bytes - reserved_bytes;
  if (taken_bytes < reserved_bytes) mutex_.signal_progress();
}

uint64_t SpaceAccount::free_bytes() const {
  const uint64_t disk = usable_disk_bytes(blobs_.directory());
  const uint64_t limit = limit_bytes_;
  return limit == 0 ? disk : std::min(disk, limit - std::min(limit, used_bytes_));
}

void SpaceAccount::add_garbage(Garbage garbage) {
  if (garbage_.empty()) alarm_.ring_within(kGatherGarbage);
  garbage_.push_back(garbage);
  garbage_bytes_ += garbage.bytes;
}

void SpaceAccount::delete_garbage(const std::vector<Garbage>& garbage) {
  if (garbage.empty()) return;
  uint64_t bytes = 0;
  std::map<Id, std::vector<Packs::Record>> by_pack;
  for (const Garbage& item : garbage) {
    bytes += item.bytes;
    if (item.slot) {
      by_pack[item.slot.pack].push_back({item.blob, item.slot, item.bytes});
    } else {
      blobs_.reap(item.blob, item.bytes);
    }
  }
  for (auto& [pack, records] : by_pack) packs_.release(pack, std::move(records));
  const SpoolLock lock(mutex_);
  garbage_bytes_ -= bytes;
  used_bytes_ -= bytes;
}

}  // namespace penstock::spool
