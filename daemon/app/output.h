#pragma once

#include <cstdio>
#include <string>

#include "base/result.h"

namespace penstock {

/// Writes to standard output at once. The name of an abstract socket has a zero byte.
inline Result<> say(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    return fail_errno("cannot write the output");
  return {};
}

}  // namespace penstock
