#pragma once

#include <sys/stat.h>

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
  std::string
      in_transfer;  ///< What rsync would call it: its name, or nothing if it ends with a slash or a dot.
};

struct CopyPlan {
  std::vector<CopyItem> items;
  std::string directory;  ///< It must exist.
};

struct CopyDestination {
  std::string typed;
  std::string canonical;
  bool is_directory = false;
  bool makes_parents = false;
};

/// Names the targets as `cp` does.
Result<CopyPlan> plan_copy(const std::vector<std::string>& sources, bool is_first_a_directory,
                           const CopyDestination& destination);

Failure missing_directory(const std::string& path);

Result<> require_directory(const std::string& path);

/// `flags` are those of utimensat(2).
Result<> copy_times(const struct stat& status, const std::string& target, int flags);

}  // namespace penstock::client
