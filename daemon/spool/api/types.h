#pragma once

// The numbers of these enumerations are stored in the ledger: add to them, never renumber.

#include <array>
#include <cstddef>
#include <cstdint>

namespace penstock::spool {

/// Identifies a node, name, version, blob or step. Ids ascend and never repeat; 0 is none.
using Id = uint64_t;

enum class FileState { writing = 0, queued = 1, sending = 2, delivered = 3, blocked = 4, held = 5, lost = 6 };
constexpr size_t kFileStateCount = 7;

struct FileCount {
  uint64_t files = 0;
  uint64_t bytes = 0;

  FileCount& operator+=(const FileCount& other) {
    files += other.files;
    bytes += other.bytes;
    return *this;
  }
};

/// Indexed by FileState.
using FileCounts = std::array<FileCount, kFileStateCount>;

/// What a `put` knows, or asks, about the file that has its name at the destination.
struct PutTerms {
  bool may_be_there = false;  ///< It probably has this content, which then need not be sent.
  bool spares_other = false;  ///< If it has any other, and is not empty, the put is refused with EEXIST.
};

enum class OperationKind {
  file = 0,        ///< Publish a version under `path`.
  directory = 1,   ///< Make sure that `path` is a directory; a new one gets the attributes.
  symlink = 2,     ///< Make `path` a symbolic link to `source`.
  link = 3,        ///< Make `path` a hard link to `source`.
  rename = 4,      ///< Move `source` to `path`.
  remove = 5,      ///< Remove `path`, if the export allows it; otherwise there is nothing to do.
  attributes = 6,  ///< Give `path` the attributes.
  fetch = 7,       ///< Read a range of `path`, or of a kept file. Only earlier formats queued it.
  verify = 8,      ///< Read `path` again and compare it with size and digest; refused if it differs.
  check = 9,       ///< Refused unless `path` is there now, of the same type, and a file by size and time.
  fence = 10,      ///< Make sure that no receiver can still carry out an operation that got no answer.
  reveal = 11,     ///< The hidden directory `source` is to become `path`. It is never sent: a rename follows.
  keep = 12,       ///< Give `path` a second name as a kept file, for those who have it open.
  // These are never queued.
  batch = 13,    ///< Send some blocks of a version ahead, into its temporary or its kept file.
  drop = 14,     ///< Remove the temporary beside `path`, which batches have filled.
  release = 15,  ///< Remove a kept file.
  look = 16,     ///< Tell what has `path`.
  list = 17,     ///< Give a page of the directory `path`.
  digests = 18,  ///< Give those of a range of a file.
  map = 19,      ///< Tell where a file has data.
  compare = 20,  ///< Tell how what has their paths stands to `stamps`.
};

}  // namespace penstock::spool
