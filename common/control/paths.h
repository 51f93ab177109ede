#pragma once

// The daemon never enters its own mounts, so it is the client that turns what a person typed into the
// canonical path which the daemon compares with the paths of its mounts.

#include <functional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace penstock::protocol {

/// An absolute path with every symbolic link followed. What does not exist, or cannot be entered, is kept as
/// it was typed: the daemon may know it all the same.
Result<std::string> resolve_fully(const std::string& path);

/// The same, but a symbolic link in the last component stands for itself if it lies in a mount.
Result<std::string> resolve(const std::string& path, const std::function<bool(const std::string&)>& in_mount);

/// Whether resolving `path` would enter the canonical `directory`. It does not enter that itself.
bool leads_into(const std::string& path, std::string_view directory);

/// What begins with this is no local path, but the address of a place in an export.
constexpr std::string_view kAddressScheme = "penstock://";
inline bool is_address(std::string_view path) { return path.starts_with(kAddressScheme); }

/// The `penstockd` that lies beside this program, or else just that name, for $PATH to find.
std::string daemon_program();

/// "/" stays as it is.
std::string_view without_trailing_slashes(std::string_view path);

}  // namespace penstock::protocol
