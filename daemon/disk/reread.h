#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/digest.h"
#include "base/result.h"
#include "base/summer.h"

namespace penstock::disk {

/// Like checksum_file(), for files of any size: it gives up with ECANCELED soon after `cancelled` is set.
/// Blocks the calling thread.
Result<Checksum> reread(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled);

/// The same, but of what the disk holds: it syncs the file and drops its cached pages, before and after. A
/// large file is read past the cache, by a few threads. Nobody else may use `fd` meanwhile.
/// It feeds all of it to `summers`, and then reads in order.
Result<Checksum> reread_from_disk(int fd, uint64_t size_bytes, const std::atomic<bool>& cancelled,
                                  std::span<Summer> summers = {});

}  // namespace penstock::disk
