#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "library/call.h"

namespace penstock::client {

/// What a command does while a mount that it needs is stalled.
enum class OnStall {
  wait,  ///< It reports the cause as an obstacle, for as long as that takes.
  fail,  ///< It throws the cause once the stall has lasted.
};

// These take a canonical path.
bool is_in_mount(const std::vector<Mount>& mounts, const std::string& path);
bool is_marker(const std::vector<Mount>& mounts, const std::string& path);

std::vector<Mount> fetch_mounts(const std::string& socket);

/// The mounts, once none that `paths` lead into is stalled; a process that looked a path up there could not
/// even be killed. The paths are as they were typed. At the deadline it returns nothing, and `progress` says
/// why.
std::optional<std::vector<Mount>> await_mounts(const std::string& socket, std::span<const std::string> paths,
                                               OnStall on_stall, Deadline deadline, Progress& progress,
                                               const std::function<void(const Progress&)>& on_progress = {});

}  // namespace penstock::client
