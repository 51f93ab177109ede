#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// Where a directory is at the destination just now, found by undoing the steps in the queue:
///
///   mv a b; ls b      # lists a, until the rename has been answered
///   rm a/f; ls a      # leaves f out, though the destination still has it
///   rmdir a; mkdir a  # the new one has nothing of what is there
class Route {
 public:
  /// `path` is the one that it has once all steps have run.
  Route(Transaction& tx, std::string path);

  /// Otherwise the destination has nothing of it.
  bool leads_anywhere() const { return leads_anywhere_; }
  /// A rename on the way is with the sender, so it may be on either side of that.
  bool is_moving() const { return is_moving_; }
  const std::string& path() const { return stages_.back().path; }
  /// That one, and then those that it will have.
  std::vector<std::string> paths() const;

  /// Whether a step is going to remove a name in it, or to move that away.
  bool loses(Transaction& tx, std::string_view text) const;

 private:
  /// It has `path` for the steps between these two.
  struct Stage {
    std::string path;
    Id after = 0;
    Id before = 0;
  };

  std::vector<Stage> stages_;  ///< The latest first.
  bool has_steps_;
  bool leads_anywhere_ = true;
  bool is_moving_ = false;
};

}  // namespace penstock::spool
