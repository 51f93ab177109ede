#pragma once

// Nothing unseen is destroyed: what a change may replace at the destination, which the mount does not show.

#include <algorithm>
#include <optional>

#include "base/fd.h"
#include "base/precondition.h"
#include "spool/api/options.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// For the first version of a file, by the flags of open(2). `echo x >> f` and `touch f` mean to keep what f
/// held; `>`, cp and tar do not.
Reach reach_of_creation(const Options& options, int flags);

/// For a draft that goes on from `sealed`. It was made from what was delivered, not from what may have taken
/// its place since.
Reach reach_of_continuation(const Version& sealed);

/// The file is being opened with `flags`. A program that reads or appends has gone by what the mount showed.
void note_opening(Transaction& tx, const Node& node, int flags);

/// What a rename may do to something at the destination that the mount did not show under the new name.
enum class Unseen { replace, spare };

/// The file has been renamed.
void note_renaming(Transaction& tx, const Node& node, Unseen unseen);

/// Follows how much of an older file a draft's changes would have wiped out on a plain disk.
class Overwriting {
 public:
  void write(Extent range) {
    if (range.offset <= prefix_bytes_) prefix_bytes_ = std::max(prefix_bytes_, range.end());
  }
  void append() { appended_ = true; }
  void resize(uint64_t size_bytes) {
    emptied_ |= size_bytes == 0;
    cut_ |= size_bytes <= prefix_bytes_;
  }
  /// What `reach` becomes by these changes.
  Reach extend(Reach reach) const;

 private:
  uint64_t prefix_bytes_ = 0;  ///< Written from offset 0 without a gap.
  bool cut_ = false;           ///< Truncated within those.
  bool emptied_ = false;
  bool appended_ = false;
};

/// None if the step may replace anything.
std::optional<Precondition> precondition_of(Transaction& tx, const Options& options, const Step& step,
                                            int64_t peer_clock_ahead_ns);

/// Lets a step replace or remove what the destination refuses to give up for it. Returns false if it is not
/// blocked for that.
bool overrule(Transaction& tx, const Options& options, const Step& step);

}  // namespace penstock::spool
