#pragma once

// Whether this node has what a daemon needs. None changes anything that stays.

#include <cstdint>
#include <string>

#include "base/result.h"
#include "config/config.h"

namespace penstock {

/// The free space in `path` or, if it is yet to be made, in the directory in which it would be.
Result<uint64_t> writable_space(std::string path, bool may_be_missing);

/// Whether `path` is on tmpfs or ramfs, or would be if it were made.
bool is_in_memory(const std::string& path);

Result<> check_fuse(const config::Config& config);
Result<> check_mount_point(const std::string& path);
Result<> check_listen(const link::Address& address);

}  // namespace penstock
