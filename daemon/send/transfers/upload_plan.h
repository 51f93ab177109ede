#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sparse.h"
#include "spool/api/outbox.h"

namespace penstock::send {

/// Decides which ranges of a file to send: its data, without its holes and without the blocks that the
/// receiver holds already. Not thread-safe.
class UploadPlan {
 public:
  UploadPlan() = default;
  /// Asks the file system for the holes as it goes.
  UploadPlan(int fd, uint64_t size_bytes) : fd_(fd), size_bytes_(size_bytes) {}
  /// Makes no system call.
  UploadPlan(std::vector<Extent> found, uint64_t size_bytes)
      : found_(std::move(found)), size_bytes_(size_bytes) {}

  /// For a batch: the data of some blocks, each of which is to replace whatever the receiver has there.
  static UploadPlan of_blocks(int fd, std::span<const Block> blocks);

  /// Leaves out all before `offset`.
  void start_at(uint64_t offset) { start_ = position_ = offset; }
  /// Leaves these to the receiver. They must outlive it.
  void set_loans(std::span<const spool::Loan> loans) { loans_ = loans; }
  /// What the receiver does not hold already of those.
  std::vector<spool::Loan> open_loans() const;

  /// Whether all of the file is sent, and has no hole.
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
  /// The first loan that ends after `offset`; or an empty range at the end of the file.
  Extent loan_from(uint64_t offset) const;

  int fd_ = -1;
  std::vector<Extent> found_;  ///< If there is no descriptor.
  std::span<const spool::Loan> loans_;
  uint64_t start_ = 0;
  uint64_t size_bytes_ = 0;
  uint64_t position_ = 0;
  Extent data_;  ///< The last stretch of data that was found.
  uint64_t compared_blocks_ = 0;
  std::vector<Block> kept_;
  size_t next_kept_ = 0;
  std::deque<Extent> to_clear_;
};

}  // namespace penstock::send
