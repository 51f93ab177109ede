#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/api/options.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// The directory that a step lies in: its path at that step, and after each later rename of it or above it.
std::vector<std::string> paths_of_parent(Transaction& tx, const Step& step);

/// What one barrier announces: for a marker its directory, for a symbolic link what it points to, and for a
/// renamed directory its content. The paths are the destination's.
class BarrierScope {
 public:
  BarrierScope(Transaction& tx, Tree& tree, const Options& options, Step barrier);

  const Step& barrier() const { return barrier_; }
  Id ticket() const { return barrier_.ticket; }
  const std::vector<PathRange>& ranges() const { return ranges_; }

  /// Whether trouble with a file of this owner holds it up. Otherwise it waits only while that is on its way.
  bool depends_on(uint32_t owner) const;

  /// Visits the steps that it waits for, the latest of each range first, until `visit` returns true.
  bool any_step(Transaction& tx, const std::function<bool(const Step&)>& visit) const;
  /// The latest of the changes that it announced, and that will never arrive.
  std::optional<Cancellation> cancellation(Transaction& tx) const;

 private:
  void add_directory(std::string_view path);
  void add_link_target(Transaction& tx, Tree& tree, const Options& options, const std::optional<Name>& name);
  void add_former_ranges(Transaction& tx, std::string_view now);
  bool awaits(const Step& step) const;

  const Step barrier_;
  std::vector<PathRange> ranges_;
  /// `ln -s ckpt-5 latest` waits for ckpt-4 too, as a marker, but stays true if that is cancelled.
  size_t announced_ranges_ = 0;
  Id first_version_of_ = 0;  ///< The file that a link points to, if that was still open when it was made.
};

}  // namespace penstock::spool
