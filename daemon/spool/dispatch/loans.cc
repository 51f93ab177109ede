#include "spool/dispatch/loans.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "spool/dispatch/kept_files.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

void append_loan(std::vector<Loan>& loans, const Loan& next) {
  if (!loans.empty() && loans.back().range.end() == next.range.offset && loans.back().from == next.from &&
      loans.back().is_local_too == next.is_local_too) {
    loans.back().range.length += next.range.length;
  } else {
    loans.push_back(next);
  }
}

/// What the destination has under the name, if the version may have gone on from it. One that began empty has
/// its blob's id.
std::optional<Version> predecessor_of(Transaction& tx, const Version& version) {
  const std::optional<Node> node = tx.nodes.find(version.node);
  if (!node || version.blob == version.id || node->receipt == version.id) return std::nullopt;
  return tx.versions.find(node->receipt);
}

}  // namespace

void add_loans(Transaction& tx, const Version& version, bool is_live, Handoff& handoff) {
  const Checksum& content = *handoff.content.checksum;
  const std::optional<Version> predecessor = predecessor_of(tx, version);
  const Checksum earlier = predecessor ? tx.versions.checksum_of(*predecessor) : Checksum();
  const std::vector<AwayBlock> away = Versions::away_of(tx, version);
  std::vector<Loan>& loans = handoff.content.loans;
  auto next = away.begin();
  for (const Block& block : content.blocks) {
    const Extent range = extent_of_block(block.index, version.size_bytes);
    while (next != away.end() && next->block.index < block.index) ++next;
    if (next != away.end() && next->block.index == block.index) {
      append_loan(loans, {range, next->holder == kDeliveredFile
                                     ? std::nullopt
                                     : std::optional(tx.kept_files.get(next->holder).name())});
    } else if (range.length == kBlockBytes && earlier.has(block)) {
      append_loan(loans, {range, std::nullopt, true});
    }
  }

  Operation& operation = handoff.operation;
  operation.borrows = !loans.empty();
  if (!version.slot && version.size_bytes > 0) {
    if (const std::optional<KeptFile> own = KeptFiles::own_of(tx, version)) operation.kept = own->name();
  }
  const Extent full_blocks{0, round_down(earlier.size_bytes, kBlockBytes)};
  if (is_live && predecessor && predecessor->digest && version.size_bytes >= earlier.size_bytes &&
      std::ranges::equal(content.blocks_in(full_blocks), earlier.blocks_in(full_blocks))) {
    operation.extends = SentContent{earlier.size_bytes, predecessor->mtime_ns, *predecessor->digest};
  }
}

}  // namespace penstock::spool
