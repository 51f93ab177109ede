#pragma once

#include <string>
#include <vector>

#include "spool/admin/scope.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Reads the steps below a scope, at it and above it, a page at a time and over any number of transactions.
/// Some come twice. Names are mostly made in ascending order, so it descends: the first step that it finds is
/// then among the last to be delivered.
class StepSweep {
 public:
  explicit StepSweep(const Scope& scope);

  bool has_ended() const { return paths_.empty(); }
  /// May be empty before the end.
  std::vector<Step> next_page(Transaction& tx);
  /// Makes the next page begin with this step of the last one.
  void rewind_to(const Step& step);

 private:
  void begin_path();
  void begin_range();
  void next_range();
  const std::string& key_of(const Step& step) const {
    return end_ == StepEnd::path ? step.path : step.source;
  }

  const bool is_directory_;
  std::vector<std::string> paths_;  ///< The last is being swept, and is cut back to each directory above it.
  bool is_below_ = false;
  StepEnd end_ = StepEnd::path;
  std::string low_;
  StepKey before_;
  bool range_has_ended_ = false;
};

}  // namespace penstock::spool
