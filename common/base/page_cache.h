#pragma once

// Reading and writing past the page cache.

#include <cstdint>

#include "base/fd.h"

namespace penstock {

/// Whether O_DIRECT can move `memory` to or from `offset`, whatever the size of the sectors.
bool suits_direct(uint64_t offset, Bytes memory);

/// Whether the page at `offset` is in the cache. The kernel says yes to anybody who could not write the file.
bool is_cached(int fd, uint64_t offset);

/// Opens the file of `fd` again, to read it with O_DIRECT, if most of it is not cached. Otherwise, or if this
/// process may not, the result is empty. It neither reads the file nor changes `fd`.
Fd open_if_uncached(int fd, uint64_t size_bytes);

}  // namespace penstock
