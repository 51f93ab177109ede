#pragma once

#include <cstdint>

namespace penstock {

/// What follows a file to the destination besides its name and content.
struct Attributes {
  uint32_t mode = 0;  ///< As st_mode: the type and the permissions.
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t atime_ns = 0;
  int64_t mtime_ns = 0;
  bool operator==(const Attributes&) const = default;
};

/// The local user on whose behalf something is done.
struct User {
  uint32_t uid = 0;
  uint32_t gid = 0;
};

}  // namespace penstock
