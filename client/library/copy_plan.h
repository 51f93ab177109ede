#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace penstock::client {

/// One source of a put or a get, and where it goes.
struct CopyItem {
  std::string source;           ///< As it was given.
  std::string target;           ///< Canonical.
  bool is_destination = false;  ///< The target is the path that was named, and not something in it.
};

struct CopyPlan {
  std::vector<CopyItem> items;
  std::string directory;  ///< It must exist.
};

/// Names the targets as `cp` does. `place` is `destination` resolved.
Result<CopyPlan> plan_copy(const std::vector<std::string>& sources, const std::string& destination,
                           const std::string& place, bool make_parents);

Result<> require_directory(const std::string& path);

}  // namespace penstock::client
