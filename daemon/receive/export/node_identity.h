#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace penstock::receive {

/// Hashes `marks` behind this node's host name and machine id.
Result<std::string> hash_on_node(std::vector<std::string> marks);

/// Inode and time of birth. Not the device number, which may change with a reboot.
std::string identity_of(const struct statx& directory);

}  // namespace penstock::receive
