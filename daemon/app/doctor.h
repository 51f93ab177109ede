#pragma once

#include <functional>
#include <string>

namespace penstock {

struct Finding {
  enum class Grade {
    ok,
    warning,  ///< It works, but less well than it could.
    failure,  ///< The daemon would not start, or files would not arrive.
  };
  Grade grade = Grade::ok;
  std::string check;    ///< Such as "fuse" or "peer".
  std::string message;  ///< Unless all is well, with the remedy.
};

/// Checks that a daemon with this configuration could work, as the calling user and under its limits. It
/// changes nothing, and works whether or not that daemon is running. Blocks while it tries each peer.
void examine(const std::string& config_file, const std::function<void(const Finding&)>& report);

}  // namespace penstock
