#pragma once

#include <algorithm>
#include <cstdint>

#include "base/units.h"

namespace penstock::receive {

/// Decides whether a GroupSync is cheaper than a sync of each file. A group sync waits for everybody's
/// unwritten data: beside `dd of=/export/big`, for gigabytes. So each small file earns the right to wait for
/// a little of that, about what the disk could write in the time of its own sync, and each group sync pays
/// for all there is. Plain arithmetic, with no I/O and no clock.
class GroupSyncBudget {
 public:
  static constexpr uint64_t kBytesPerFile = 128 * kKiB;
  /// What can be saved up, and so the longest wait.
  static constexpr uint64_t kMostBytes = 256 * kMiB;
  static constexpr uint64_t kFilesAloneAfterFailure = 4096;

  /// Call for each file, whichever way it will be synced.
  void note_file(uint64_t size_bytes) {
    saved_bytes_ = std::min(saved_bytes_ + kBytesPerFile + size_bytes, kMostBytes);
    if (files_to_sync_alone_ > 0) --files_to_sync_alone_;
  }

  bool allows(uint64_t dirty_bytes) const { return files_to_sync_alone_ == 0 && dirty_bytes <= saved_bytes_; }
  /// Call for each group sync that was allowed.
  void spend(uint64_t dirty_bytes) { saved_bytes_ -= dirty_bytes; }

  /// A group sync fails for anybody's file. One that can never be written must not fail the others for ever.
  void note_failure() { files_to_sync_alone_ = kFilesAloneAfterFailure; }

 private:
  uint64_t saved_bytes_ = kMostBytes;
  uint64_t files_to_sync_alone_ = 0;
};

/// What this node has yet to write to any file system, since the kernel gives no figure for a single one.
/// UINT64_MAX if it does not tell. Waits for no disk.
uint64_t read_dirty_bytes();

}  // namespace penstock::receive
