#pragma once

// The file that a `put` sends from where it lies.

#include <sys/stat.h>

#include <string_view>

#include "spool/api/admin.h"
#include "spool/api/outbox.h"

namespace penstock::spool {

/// Fails unless `fd` is a regular file that is open for reading. It asks only for the attributes that the
/// kernel has cached, so it does not wait for a file system that hangs.
Result<struct stat> examine_source(int fd);

/// `before` is what examine_source() found. The source is closed on another thread.
Content content_of(Fd source, const struct stat& before);

void apply_terms(PutTerms terms, Operation& put);
/// `file` as it is once its put is done.
Result<FileReport> receipt_of_put(FileReport file, const Outcome& done, int64_t now_ns);

/// A put of this size or more can be resumed by another.
constexpr uint64_t kResumableFromBytes = 16 * kMiB;

/// Stands in for the version in the name of a temporary that the user's next put to `path` is to find.
Id lasting_temporary(uint32_t uid, std::string_view path);
bool is_lasting_temporary(Id temporary);

}  // namespace penstock::spool
