#include "receive/sum_feeder.h"

#include <algorithm>
#include <vector>

namespace penstock::receive {
namespace {

/// More would return their credits in bursts, and fewer leave the summer waiting for the loop.
constexpr size_t kPiecesPerTurn = 3;

}  // namespace

void SumFeeder::feed(Summer& summer, Piece piece) {
  // A loop that is the only worker has just hashed the piece, and these cost less than handing it over would.
  if (!context_.services().has_workers && summer.kind() != SumKind::md5 && summer.kind() != SumKind::sha256) {
    summer.feed(piece.offset, piece.bytes);
    return;
  }
  std::deque<Piece>& line = lines_[&summer];
  line.push_back(std::move(piece));
  if (line.size() == 1) start(summer);
}

void SumFeeder::start(Summer& summer) {
  const std::deque<Piece>& line = lines_.at(&summer);
  // Without their payloads, which only the loop may let go of.
  std::vector<Piece> turn;
  for (size_t index = 0; index < std::min(line.size(), kPiecesPerTurn); ++index)
    turn.push_back({line[index].offset, line[index].bytes});
  context_.run(
      context_.destination().pools().summing(),
      [&summer, turn = std::move(turn)] {
        for (const Piece& piece : turn) summer.feed(piece.offset, piece.bytes);
        return std::ssize(turn);
      },
      [this, &summer](ptrdiff_t count) {
        std::deque<Piece>& rest = lines_.at(&summer);
        rest.erase(rest.begin(), rest.begin() + count);
        if (rest.empty()) {
          lines_.erase(&summer);
        } else {
          start(summer);
        }
      });
}

}  // namespace penstock::receive
