#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "library/gateway.h"
#include "library/watched_tree.h"

namespace penstock::client {

/// The name under which one file of a watch goes.
struct PartName {
  std::string name;          ///< Empty if the destination could not tell.
  bool is_changing = false;  ///< Then, whether that is because something is on its way to the name.
  size_t part = 1;
  bool replaces_link = false;  ///< A symbolic link takes the place of another.
};

/// Once sources are removed, the destination has the only copy of whatever had their names before. So a file
/// takes the first of NAME, NAME.part2, NAME.part3… that is free, or has this very file by size and time. The
/// destination is asked each time, since a watch keeps nothing across a restart. Nothing at the deadline.
std::optional<std::vector<PartName>> choose_part_names(const Gateway& gateway,
                                                       std::span<Watched* const> files);

}  // namespace penstock::client
