#include "send/transfers/borrowing.h"

#include <algorithm>
#include <string>

#include "base/sparse.h"
#include "base/units.h"

namespace penstock::send {

std::deque<wire::Borrow> borrowings(uint64_t version, std::span<const spool::Loan> loans) {
  std::deque<wire::Borrow> commands;
  for (const spool::Loan& loan : loans) {
    auto command = std::ranges::find_if(commands, [&](const wire::Borrow& one) {
      return one.from == loan.from && one.ranges.size() < wire::kMaxRanges;
    });
    if (command == commands.end()) command = commands.insert(command, {version, loan.from});
    append_extent(command->ranges, loan.range);
  }
  return commands;
}

spool::Outcome failure_of(const spool::Loan& loan) {
  const std::string place = fmt::format("the part from {} on", format_bytes(loan.range.offset));
  if (loan.from)
    return {spool::Outcome::Kind::damaged, {kKeptFileLost, place + " is missing there, or differs"}};
  return {
      spool::Outcome::Kind::refused,
      {ESTALE, fmt::format("only its changes are in the spool, and the file that they change is no longer at "
                           "the destination, or the export has allow_fetch = false: {} is missing there, or "
                           "differs. Put that file back, write this one "
                           "again, or `penstock discard` the change.",
                           place)}};
}

}  // namespace penstock::send
