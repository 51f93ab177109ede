#pragma once

// The file that a `put` sends from where it lies.

#include <sys/stat.h>

#include "spool/api/outbox.h"

namespace penstock::spool {

/// Fails unless `fd` is a regular file that is open for reading. It asks only for the attributes that the
/// kernel has cached, so it does not wait for a file system that hangs.
Result<struct stat> examine_source(int fd);

/// `before` is what examine_source() found. The source is closed on another thread.
Content content_of(Fd source, const struct stat& before);

}  // namespace penstock::spool
