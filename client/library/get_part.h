#pragma once

#include <sys/stat.h>

#include <span>
#include <string>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"

namespace penstock::client {

/// The hidden file beside its target into which a get writes. It promises nothing: a later get compares each
/// of its blocks with the source before it keeps that. Ranges that do not overlap may be handled at once.
class Part {
 public:
  /// Makes it, or takes over the one that an earlier get of this user has left. `is_dense`: the source has no
  /// holes.
  static Result<Part> open(const std::string& target, uint64_t size_bytes, bool is_dense);

  /// Ascending: where an earlier get may have left something.
  const std::vector<Extent>& earlier() const { return earlier_; }
  Result<std::vector<Block>> digests_of(Extent range) const;

  /// Writes the `blocks` of `bytes`, which begin on the block at `offset`. The rest are zeros.
  Result<> write(uint64_t offset, Bytes bytes, std::span<const Block> blocks) const;
  Result<> clear(Extent range) const;

  /// Gives it the permissions and times of `source`, and then durably its name.
  Result<> publish(const struct stat& source);
  void remove() const;

 private:
  std::string target_;
  std::string name_;
  uint64_t size_bytes_ = 0;
  Fd directory_;
  Fd file_;
  Fd direct_;  ///< The same past the page cache, if it is large and its file system can.
  std::vector<Extent> earlier_;
};

/// Makes the names in a directory durable.
Result<> sync_directory(const std::string& path);

}  // namespace penstock::client
