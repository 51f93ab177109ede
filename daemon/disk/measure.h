#pragma once

// Moves data as fast as a disk can, for `penstock bench`: past the page cache where the file system allows
// it, and many blocks at once. These calls block.

#include <cstdint>

#include "base/result.h"
#include "base/sparse.h"

namespace penstock::disk {

/// Fills an empty file with noise, and syncs it. `size_bytes` is a number of whole blocks.
Result<> write_noise(int fd, uint64_t size_bytes, const GoOn& go_on);

/// Reads that file from the disk, and leaves none of it cached.
Result<> read_uncached(int fd, uint64_t size_bytes, const GoOn& go_on);

}  // namespace penstock::disk
