#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"

namespace penstock {

/// A regular file or a symbolic link that a spool has sent.
struct SentContent {
  uint64_t size_bytes = 0;
  int64_t mtime_ns = 0;  ///< A file with this size and time need not be read to be recognised.
  Digest digest;

  static SentContent of_link(std::string_view target) {
    Hash hash;
    hash.update(bytes_of(target));
    return {.size_bytes = target.size(), .digest = hash.digest()};
  }

  bool operator==(const SentContent&) const = default;
};

/// What a change may replace or remove at its path. It says nothing of directories. What is there is
/// *foreign* unless it is one of `own`, or the very content that the change brings.
struct Precondition {
  static constexpr size_t kMostOwn = 32;
  static constexpr uint64_t kAnySize = UINT64_MAX;

  std::vector<SentContent> own;
  /// A foreign file gives way if it is no longer than this; anything else foreign only to kAnySize. Without
  /// a value, nothing foreign does.
  std::optional<uint64_t> foreign_up_to_bytes = kAnySize;
  /// Unless this is 0, nor does it give way if its ctime is this or later, by the receiver's clock.
  int64_t newer_from_ns = 0;

  bool operator==(const Precondition&) const = default;
};

}  // namespace penstock
