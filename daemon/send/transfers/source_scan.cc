#include "send/transfers/source_scan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/file_hasher.h"

namespace penstock::send {
namespace {

/// The blocks that are not all zeros.
std::vector<Extent> extents_of(const Checksum& content) {
  std::vector<Extent> extents;
  extents.reserve(content.blocks.size());
  for (const Block& block : content.blocks)
    extents.push_back(extent_of_block(block.index, content.size_bytes));
  return extents;
}

}  // namespace

Result<SourceScan> scan_data(int fd, uint64_t size_bytes, const GoOn& go_on) {
  return SourceScan{.data = TRY(find_data(fd, size_bytes, go_on))};
}

Result<SourceScan> scan_content(int fd, uint64_t size_bytes, const Checksum& known,
                                std::span<const spool::Loan> loans, const GoOn& go_on) {
  SourceScan found = TRY(scan_data(fd, size_bytes, go_on));
  // No file is declared damaged on the word of a file system that calls its data a hole.
  std::ranges::copy(extents_of(known), std::back_inserter(found.data));
  std::vector<Extent> away;
  std::vector<Block> away_blocks;
  for (const spool::Loan& loan : loans) {
    away.push_back(loan.range);
    std::ranges::copy(known.blocks_in(loan.range), std::back_inserter(away_blocks));
  }
  found.data = without(united(std::move(found.data)), away);
  found.content = TRY(checksum_extents(fd, size_bytes, found.data, go_on));
  found.content->replace(away_blocks);
  return found;
}

}  // namespace penstock::send
