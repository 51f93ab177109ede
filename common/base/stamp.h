#pragma once

// What `put --update` asks of a receiver, and what it answers.

#include <cstdint>
#include <string>

#include "base/units.h"

namespace penstock {

/// What a file, directory or symbolic link is recognised by without being read.
struct Stamp {
  /// One request has at most so many, of so many bytes() in all.
  static constexpr size_t kMost = 1024;
  static constexpr size_t kMostBytes = 56 * kKiB;

  std::string path;
  uint32_t mode = 0;
  uint64_t size_bytes = 0;
  int64_t mtime_ns = 0;
  std::string target;  ///< Of a symbolic link.

  /// At least what it takes in a message.
  size_t bytes() const { return path.size() + target.size() + 40; }

  bool operator==(const Stamp&) const = default;
};

/// How what has a name stands to a Stamp. These numbers are on the wire.
enum class Likeness : uint8_t {
  unknown = 0,   ///< It could not be examined.
  changing = 1,  ///< A change of it is on its way through the mount. No receiver says this.
  absent = 2,
  other = 3,
  alike = 4,  ///< It has the type, and a file also size and time.
  same = 5,   ///< It has the permissions too, and a directory the time; a symbolic link has the target.
};

inline Likeness likeness_of(char number) {
  return number >= 0 && number <= static_cast<char>(Likeness::same) ? static_cast<Likeness>(number)
                                                                    : Likeness::unknown;
}

}  // namespace penstock
