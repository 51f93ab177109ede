#pragma once

#include <fnmatch.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/path.h"

namespace penstock {

/// The most patterns that a mount's `markers` can have, since one request must be able to carry them all.
constexpr size_t kMaxMarkerPatterns = 64;

/// Whether a name in the relative `path` matches one of the shell patterns, which end with a NUL.
bool any_component_matches(std::string_view path, const auto& patterns) {
  while (!path.empty() && !patterns.empty()) {
    const std::string component(pop_component(path));
    for (const auto& pattern : patterns) {
      if (::fnmatch(&pattern[0], component.c_str(), 0) == 0) return true;
    }
  }
  return false;
}

}  // namespace penstock
