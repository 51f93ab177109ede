#pragma once

#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

class VersionRows : public RowTable<Version> {
 public:
  using RowTable::RowTable;

  std::vector<Version> with_blob(Id blob);
  bool has_blob(Id blob);
  uint64_t total_blob_bytes();
  /// By blob, those in packs.
  std::vector<Version> packed(Id after_blob, size_t most);
  /// Those with a blob that are drafts, or delivered.
  std::vector<Version> local_drafts_and_copies();
  /// Those with a blob that are longer than `least_bytes`, or drafts, whose size is not stored.
  std::vector<Version> large_and_undelivered(uint64_t least_bytes, size_t most);

  /// The digests of the blocks are not in the record, since a large file has millions.
  Checksum checksum_of(const Version& version);
  void set_blocks(Id version, const Checksum& checksum, WriteKey<Version> key);
};

}  // namespace penstock::spool
