#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/api/options.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// Where a symbolic link leads in the mount.
struct LinkTarget {
  /// Each directory and link on the way, and the last name.
  std::vector<Name> passed;
  /// At the destination, whether or not the mount has it. None if the link leaves the mount, or loops.
  std::optional<std::string> path;
  std::optional<Name> end;  ///< None if the mount has nothing there, or it is a directory reached by `..`.
};

/// For a link in `directory`.
LinkTarget follow_link(Transaction& tx, Tree& tree, const Options& options, Id directory,
                       std::string_view target);

}  // namespace penstock::spool
