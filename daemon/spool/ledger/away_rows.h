#pragma once

#include <span>
#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// In place of the id of a kept file: the file that was last delivered for the node.
constexpr Id kDeliveredFile = 0;
constexpr Extent kWholeFile{0, kMaxFileBytes};

/// A block that a version has and its blob has not.
struct AwayBlock {
  Block block;
  Id holder = kDeliveredFile;
};

std::vector<Block> blocks_of(std::span<const AwayBlock> away);

/// Where those blocks are. A holder is only the place to look: a block is known by its digest. Each row has
/// one holder's share of a page of neighbouring blocks, so no change costs more than the blocks that it
/// names.
class AwayRows {
 public:
  explicit AwayRows(sqlite::Database& database) : database_(database) {}

  /// Ascending: those that `range` touches.
  std::vector<AwayBlock> of(Id version, Extent range = kWholeFile);
  /// Ascending: those from the first of `blocks`, which ascend, to the last.
  std::vector<AwayBlock> among(Id version, std::span<const Block> blocks);
  /// Takes out of `blocks`, which ascend, those whose place is away, whatever their digest.
  void keep_local(Id version, std::vector<Block>& blocks);
  /// Where its last one ends; 0 if it has none.
  uint64_t end_of(Id version);
  uint64_t count(Id version);
  bool has_holder(Id version, Id holder);
  std::vector<Id> versions_in(Id kept_file);

  /// `blocks` ascend.
  void add(Id version, std::span<const Block> blocks, Id holder, WriteKey<Version> key);
  /// Those that `range` touches.
  void remove(Id version, Extent range, WriteKey<Version> key);
  void copy(Id from, Id to, WriteKey<Version> key);

 private:
  sqlite::Database& begun();
  void store_page(Id version, uint64_t page, std::span<const AwayBlock> blocks);

  sqlite::Database& database_;
};

}  // namespace penstock::spool
