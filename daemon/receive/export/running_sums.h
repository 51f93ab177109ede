#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/sparse.h"
#include "base/summer.h"

namespace penstock::receive {

/// The sums of a temporary. They follow its pieces for as long as those come in order, and what they have not
/// seen is read at the end. It belongs to whoever has the temporary, though each summer may be lent to a
/// thread.
class RunningSums {
 public:
  /// Starts over unless it has these kinds already.
  Result<> want(SumKinds kinds);

  /// Whether each summer is now to be fed this piece, after those before it.
  bool follow(Extent piece);
  std::span<Summer> summers() { return summers_; }
  /// From `offset` on, bytes become zeros or are cut off. No summer may be lent.
  void note_zeros(uint64_t offset);
  /// The same for bytes of any value, which it has not seen.
  void note_unseen(uint64_t offset);

  /// Those of `content`, which `fd` should hold. Nothing if what had to be read differs from that. Blocks.
  Result<std::optional<Sums>> finish(int fd, const Checksum& content, const GoOn& go_on);

 private:
  SumKinds kinds_;
  std::vector<Summer> summers_;
  uint64_t position_ = 0;    ///< That the summers have, or will have once they are fed.
  bool is_spoilt_ = false;   ///< They have taken in what has changed since.
  bool has_unseen_ = false;  ///< After `position_`, the file may have more than zeros.
};

/// The summers of the live files that have grown last, so that their next extension reads only what is new.
/// Thread-safe.
class LiveSums {
 public:
  /// At the end of the content with that digest, or else at the start.
  Result<std::vector<Summer>> take(const Digest& digest, SumKinds kinds) EXCLUDES(mutex_);
  void keep(const Digest& digest, std::vector<Summer> summers) EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::list<std::pair<Digest, std::vector<Summer>>> kept_ GUARDED_BY(mutex_);
};

}  // namespace penstock::receive
