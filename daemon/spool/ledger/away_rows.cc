#include "spool/ledger/away_rows.h"

#include <algorithm>
#include <map>
#include <string>

#include "spool/ledger/sqlite.h"

namespace penstock::spool {
namespace {

/// It is part of the format.
constexpr uint64_t kPageBlocks = 128;
constexpr uint64_t kBytesOfPage = kPageBlocks * kBlockBytes;

Extent extent_of_page(uint64_t page) { return {page * kBytesOfPage, kBytesOfPage}; }
uint64_t index_of(const AwayBlock& away) { return away.block.index; }

bool touches(Extent range, const Block& block) {
  const Extent own = extent_of_block(block.index);
  return own.offset < range.end() && range.offset < own.end();
}

}  // namespace

std::vector<Block> blocks_of(std::span<const AwayBlock> away) {
  std::vector<Block> blocks(away.size());
  std::ranges::transform(away, blocks.begin(), &AwayBlock::block);
  return blocks;
}

sqlite::Database& AwayRows::begun() {
  database_.begin();
  return database_;
}

std::vector<AwayBlock> AwayRows::of(Id version, Extent range) {
  std::vector<AwayBlock> found;
  if (range.length == 0) return found;
  sqlite::Statement statement =
      begun().prepare("SELECT holder, blocks FROM away WHERE version = ? AND page BETWEEN ? AND ?");
  for (statement.bind(version, range.offset / kBytesOfPage, (range.end() - 1) / kBytesOfPage);
       statement.step();) {
    Id holder = 0;
    std::string encoded;
    statement.read(holder, encoded);
    const std::optional<std::vector<Block>> blocks = decode_blocks(encoded);
    if (!blocks)
      throw sqlite::Exception(EIO, fmt::format("a row of away for version {} is damaged", version));
    for (const Block& block : *blocks) {
      if (touches(range, block)) found.push_back({block, holder});
    }
  }
  std::ranges::sort(found, {}, index_of);
  return found;
}

std::vector<AwayBlock> AwayRows::among(Id version, std::span<const Block> blocks) {
  if (blocks.empty()) return {};
  const uint64_t start = blocks.front().index * kBlockBytes;
  return of(version, {start, extent_of_block(blocks.back().index).end() - start});
}

void AwayRows::keep_local(Id version, std::vector<Block>& blocks) {
  const std::vector<AwayBlock> away = among(version, blocks);
  std::erase_if(blocks, [&](const Block& block) {
    return std::ranges::binary_search(away, block.index, {}, index_of);
  });
}

uint64_t AwayRows::end_of(Id version) {
  const uint64_t page = begun().number("SELECT max(page) FROM away WHERE version = ?", version);
  const std::vector<AwayBlock> last = of(version, extent_of_page(page));
  return last.empty() ? 0 : extent_of_block(last.back().block.index).end();
}

uint64_t AwayRows::count(Id version) {
  return begun().number("SELECT sum(length(blocks)) FROM away WHERE version = ?", version) /
         encode_blocks(std::array{Block()}).size();
}

bool AwayRows::has_holder(Id version, Id holder) {
  return begun().number("SELECT 1 FROM away WHERE version = ? AND holder = ?", version, holder) != 0;
}

std::vector<Id> AwayRows::versions_in(Id kept_file) {
  return begun().numbers("SELECT DISTINCT version FROM away WHERE holder = ? AND holder > 0", kept_file);
}

void AwayRows::store_page(Id version, uint64_t page, std::span<const AwayBlock> blocks) {
  std::map<Id, std::vector<Block>> by_holder;
  for (const AwayBlock& away : blocks) by_holder[away.holder].push_back(away.block);
  begun().run("DELETE FROM away WHERE version = ? AND page = ?", version, page);
  for (const auto& [holder, own] : by_holder)
    begun().run("INSERT INTO away VALUES(?, ?, ?, ?)", version, page, holder, encode_blocks(own));
}

void AwayRows::add(Id version, std::span<const Block> blocks, Id holder, WriteKey<Version> /*key*/) {
  while (!blocks.empty()) {
    const uint64_t page = blocks.front().index / kPageBlocks;
    std::vector<AwayBlock> added;
    for (; !blocks.empty() && blocks.front().index / kPageBlocks == page; blocks = blocks.subspan(1))
      added.push_back({blocks.front(), holder});
    std::vector<AwayBlock> all;
    std::ranges::set_union(added, of(version, extent_of_page(page)), std::back_inserter(all), {}, index_of,
                           index_of);
    store_page(version, page, all);
  }
}

void AwayRows::remove(Id version, Extent range, WriteKey<Version> /*key*/) {
  if (range.length == 0) return;
  const uint64_t first = range.offset / kBytesOfPage;
  const uint64_t last = (range.end() - 1) / kBytesOfPage;
  begun().run("DELETE FROM away WHERE version = ? AND page > ? AND page < ?", version, first, last);
  for (const uint64_t page : {first, last}) {
    std::vector<AwayBlock> rest = of(version, extent_of_page(page));
    if (std::erase_if(rest, [&](const AwayBlock& away) { return touches(range, away.block); }) > 0)
      store_page(version, page, rest);
  }
}

void AwayRows::copy(Id from, Id to, WriteKey<Version> /*key*/) {
  begun().run("INSERT INTO away SELECT ?, page, holder, blocks FROM away WHERE version = ?", to, from);
}

}  // namespace penstock::spool
