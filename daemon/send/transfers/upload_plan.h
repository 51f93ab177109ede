#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sparse.h"

namespace penstock::send {

/// Decides which ranges of a file to send: its data, without its holes and without the blocks that the
/// receiver holds already. Not thread-safe.
class UploadPlan {
 public:
  UploadPlan() = default;
  /// Asks the file system for the holes as it goes.
  UploadPlan(int fd, uint64_t size_bytes) : fd_(fd), size_bytes_(size_bytes) {}
  /// Makes no system call. `found` must outlive it.
  UploadPlan(std::span<const Extent> found, uint64_t size_bytes) : found_(found), size_bytes_(size_bytes) {}

  /// Whether the file has no hole.
  bool is_dense() const;

  /// Takes in a block of the receiver's inventory. It is kept if `known`, which is complete for the blocks
  /// before `known_blocks`, has the same; otherwise it is to be cleared. Fails unless the blocks ascend.
  Result<> compare(const Block& held, const Checksum& known, uint64_t known_blocks);

  /// The blocks that are kept. Those of zeros are left out, as in any Checksum.
  Checksum kept_content() const;
  /// Ranges that the receiver must clear before the first piece.
  std::deque<Extent>& to_clear() { return to_clear_; }

  /// What is to be sent next, as far as it runs without a gap; nothing at the end.
  std::optional<Extent> next();
  /// The first `bytes` of next() are on their way.
  void advance(uint64_t bytes) { position_ += bytes; }
  /// All before this offset is on its way, kept, or a hole.
  uint64_t position() const { return position_; }

 private:
  std::optional<Extent> data_from(uint64_t offset) const;

  int fd_ = -1;
  std::span<const Extent> found_;  ///< If there is no descriptor.
  uint64_t size_bytes_ = 0;
  uint64_t position_ = 0;
  Extent data_;  ///< The last stretch of data that was found.
  uint64_t compared_blocks_ = 0;
  std::vector<Block> kept_;
  size_t next_kept_ = 0;
  std::deque<Extent> to_clear_;
};

}  // namespace penstock::send
