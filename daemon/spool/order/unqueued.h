#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"
#include "spool/order/barrier_scope.h"

namespace penstock::spool {

/// The files whose last writer has gone and whose seal is under way, each with an id taken at that release;
/// or with 0 if the seal could not be recorded, so that the file is held.
using ClosingFiles = std::function<std::map<Id, Id>()>;

/// The changes from before a ticket that are not in the queue, as one transaction finds them. It is read
/// once for many barriers.
class Unqueued {
 public:
  enum class Kind { missing, closing, settling };

  struct Change {
    std::string path;
    Kind kind = Kind::settling;
    Id change_id = 0;
    Id name = 0;
    uint32_t owner = 0;
    Id opened_at = 0;  ///< Of a missing file that is being written anew.
  };

  Unqueued(Transaction& tx, Tree& tree, Id ticket, const std::map<Id, Id>& closing);

  /// Those that `scope` waits for, in the order of their kinds.
  std::vector<Change> in(const BarrierScope& scope) const;
  bool has_any_below(std::string_view directory) const;
  /// If more are settling than it can hold: those that it has. There is no telling what the others are.
  const std::vector<Name>& overflow() const { return overflow_; }

 private:
  void add_names_of(Transaction& tx, Tree& tree, const Node& node, Change change);

  std::vector<Change> changes_;  ///< By path.
  std::vector<Name> overflow_;
};

}  // namespace penstock::spool
