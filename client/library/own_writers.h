#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "penstock/client.h"

namespace penstock::client {

/// What follows "KEY:" in a file of /proc; empty if the process has ended.
std::string proc_field(const std::string& file, std::string_view key);

/// The files at or below `paths` that this process or an ancestor has open for writing, or has mapped shared
/// and writable. A strict wait for one would never end, as in `penstock wait --strict $M >$M/log`.
///
/// It reads /proc only, and enters no mount. An ancestor of another user cannot be examined.
std::vector<File> own_writers(std::span<const std::string> paths);

}  // namespace penstock::client
