#pragma once

#include <string>

namespace penstock::client {

/// Whether a process of this node has a file open for writing, or mapped so. A lease tells.
enum class Writers {
  none,
  some,
  forbidden,  ///< Only its owner, or whoever has CAP_LEASE, can find out.
  unknown,    ///< Its file system does not tell.
};

/// `fd` is a regular file that is open for reading only.
Writers writers_of(int fd);
Writers writers_of(const std::string& path);

/// Whether this node's kernel keeps the file system of `fd`, and so knows its writers and sets its times.
bool is_on_local_disk(int fd);

}  // namespace penstock::client
