#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sparse.h"

namespace penstock {

/// Follows the changes made to a file and keeps its Checksum.
///
/// Bytes that arrive in ascending order within a block, with or without gaps, are hashed once as they pass,
/// and so is a block that is rewritten whole. Any other change makes its block stale, to be read back from
/// the file by finish(). Not thread-safe.
class FileHasher {
 public:
  /// For an empty file.
  FileHasher() = default;
  /// For a file that now holds `content`.
  explicit FileHasher(const Checksum& content);

  uint64_t size_bytes() const { return size_bytes_; }

  /// `hashed` is HashedBlock::of(data), if somebody has taken that already.
  void write(uint64_t offset, Bytes data, const std::optional<HashedBlock>& hashed = {});
  void zero(Extent range);
  void resize(uint64_t size_bytes);
  /// For a change whose bytes it has not seen.
  void make_stale(Extent range);

  /// Call before changing `range` of `fd`. Checks the blocks that the change covers in part against their
  /// digests, so that hashing them again cannot bless damage. Fails with EBADMSG if one differs.
  Result<> check_before_change(int fd, Extent range);

  /// The digest of a block, unless it is all zeros, stale or still being filled.
  std::optional<Digest> finished_block(uint64_t index) const;

  /// Ascending: the blocks that may hold more than zeros.
  std::vector<Extent> data() const;

  /// Reads the stale blocks from `fd`, which must hold every change reported so far.
  Result<Checksum> finish(int fd);

 private:
  /// The block that is being hashed as it is written. Positions count from its start.
  struct Run {
    uint64_t index = 0;
    uint64_t old_end = 0;  ///< Up to here the block may hold older bytes, which the run must overwrite.
    uint64_t hashed = 0;   ///< Up to here bytes are in the hash; from here to `end` they are zeros.
    uint64_t end = 0;
  };

  void write_in_block(uint64_t index, uint64_t position, Bytes data);
  void replace_block(uint64_t index, const HashedBlock& hashed);
  void end_run();
  void spoil(uint64_t index);
  uint64_t length_of(uint64_t index) const;
  Result<> read_back(int fd, uint64_t index);

  uint64_t size_bytes_ = 0;
  std::map<uint64_t, std::optional<Digest>> blocks_;  ///< Absent: all zeros. No digest: stale, or the run.
  std::optional<Run> run_;
  Hash hash_;
};

/// Hashes the first `size_bytes` of `fd`, skipping the holes that find_data() believes. A shorter file is the
/// error ENODATA.
Result<Checksum> checksum_file(int fd, uint64_t size_bytes, const GoOn& go_on = {});

using OnRead = std::function<Result<>(uint64_t offset, Bytes piece)>;

/// The same, but it reads `data`, which ascends, and takes all else for zeros.
Result<Checksum> checksum_extents(int fd, uint64_t size_bytes, std::span<const Extent> data,
                                  const GoOn& go_on = {}, const OnRead& on_read = {});

}  // namespace penstock
