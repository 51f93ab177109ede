#pragma once

#include <memory>

#include "base/fd.h"

namespace penstock {

/// A file that lives in memory, with a short range of `fd` as its whole content. If the range is empty, `fd`
/// is not used.
Result<Fd> copy_to_memory(int fd, Extent range);

/// A file of zeros that lives in memory and cannot shrink, so that another process can safely map it.
Result<Fd> make_shared_memory(size_t bytes);

struct SharedMemory {
  std::shared_ptr<std::byte> start;  ///< Keeps it mapped.
  size_t bytes = 0;

  /// A direct write from those is one piece for the disk instead of hundreds. Only a hint.
  void ask_for_huge_pages() const;
};

/// Fails unless `fd` is such a file, of at most `most_bytes`.
Result<SharedMemory> map_shared_memory(int fd, size_t most_bytes);

}  // namespace penstock
