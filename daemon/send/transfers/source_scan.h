#pragma once

// Looks at the local copy of a file. It takes long, so do it off the loop.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/digest.h"
#include "base/result.h"
#include "base/sparse.h"
#include "spool/api/outbox.h"

namespace penstock::send {

struct SourceScan {
  std::vector<Extent> data;
  std::optional<Checksum> content;   ///< If it was hashed.
  std::shared_ptr<const Fd> direct;  ///< See spool::Content::open_past_cache.
};

Result<SourceScan> scan_data(int fd, uint64_t size_bytes, const GoOn& go_on);

/// Hashes the data too. For `loans`, which are not in the file, it takes the digests from `known`.
Result<SourceScan> scan_content(int fd, uint64_t size_bytes, const Checksum& known,
                                std::span<const spool::Loan> loans, const GoOn& go_on);

}  // namespace penstock::send
