#pragma once

#include <cstdio>
#include <string>

#include "base/result.h"

namespace penstock {

/// Writes to standard output at once.
inline Result<> say(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    return fail_errno("cannot write the output");
  return {};
}

}  // namespace penstock
