#pragma once

#include <string>
#include <string_view>

#include "base/path.h"

namespace penstock::spool {

/// The paths from `low` up to but not including `high`, in the order of their bytes.
struct PathRange {
  static PathRange only(std::string_view path) { return {std::string(path), std::string(path) + '\0'}; }

  static PathRange below(std::string_view directory) {
    if (directory.empty()) return {"", std::string(kMaxNameBytes + 1, '\xff')};
    return {std::string(directory) + '/', std::string(directory) + static_cast<char>('/' + 1)};
  }

  bool contains(std::string_view path) const { return low <= path && path < high; }

  std::string low;
  std::string high;
};

}  // namespace penstock::spool
