#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/stamp.h"

// What a receiver tells a sender who browses its export.

namespace penstock {

/// Tells one state of a file at the destination from all others, without reading it.
struct Fingerprint {
  /// From its inode's number and time of birth, since numbers are used again. Never 0.
  uint64_t identity = 0;
  uint64_t size_bytes = 0;
  int64_t mtime_ns = 0;
  /// In a request, 0 stands for any: the sender's own rename or chmod may have changed it.
  int64_t ctime_ns = 0;

  bool operator==(const Fingerprint&) const = default;
};

/// What has a name at the destination.
struct Sighting {
  std::string name;  ///< Only in a listing.
  Attributes attributes;
  uint64_t identity = 0;
  uint64_t size_bytes = 0;
  uint64_t allocated_bytes = 0;
  int64_t ctime_ns = 0;
  uint32_t links = 0;
  std::string target;  ///< Of a symbolic link, and not in a listing.
  /// The export gives this owner, or group, in place of a sender's own. So it says nothing of who made it.
  bool has_stand_in_owner = false;
  bool has_stand_in_group = false;

  Fingerprint fingerprint() const { return {identity, size_bytes, attributes.mtime_ns, ctime_ns}; }
  bool operator==(const Sighting&) const = default;
};

/// Each kind of request fills its own part.
struct Findings {
  /// A look has at most one, and a listing one page.
  std::vector<Sighting> sightings;
  /// The directory to list, or to look in, is not there.
  bool lacks_directory = false;
  /// Where a listing goes on, unless it has ended.
  std::optional<uint64_t> cursor;
  /// The digests of a range, without those of zeros.
  std::vector<Block> blocks;
  /// Ascending, the stretches of a file that may hold data. The last of kMostStretches reaches its end.
  std::vector<Extent> data;

  /// One for each stamp.
  std::vector<Likeness> likenesses;

  static constexpr size_t kMostBlocks = 256;
  static constexpr size_t kMostStretches = 1024;
};

}  // namespace penstock
