#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spool/ledger/records.h"

namespace penstock::spool {

/// A node whose state must be derived anew.
struct TouchedNode {
  Id name = 0;               ///< Perhaps one of its names, which the transaction has loaded already.
  std::vector<Id> versions;  ///< Those that may have lost their last use.
};

struct StepChange {
  std::optional<Step> before;
  std::optional<Step> after;
};

struct NameChange {
  Id name = 0;
  NameState state;  ///< Idle if the name has gone.
};

/// Changes that were owed under one path are now owed under another: by a rename, or by `ln f g; rm f`.
struct Relocation {
  std::string from;
  std::string to;
  Id name = 0;  ///< The one at `to`.
  Id node = 0;
  bool is_directory = false;
  Id oldest_change = 0;  ///< For a file. 0 if it owes nothing.
};

/// What follows from the writes of one transaction. Each note() takes a row before and after; null is no row.
struct Changes {
  struct FileDelta {
    int64_t files = 0;
    int64_t bytes = 0;
  };

  void note(const Node* before, const Node* after);
  void note(const Name* before, const Name* after);
  void note(const Version* before, const Version* after);
  void note(const Step* before, const Step* after);
  void note(const Attempt* /*before*/, const Attempt* /*after*/) {}
  void note(const KeptFile* /*before*/, const KeptFile* /*after*/) {}

  std::map<Id, TouchedNode> touched_nodes;
  std::map<std::pair<uint32_t, FileState>, FileDelta> file_counts;  ///< By owner and state.
  std::map<std::pair<uint32_t, uint32_t>, int64_t> step_counts;     ///< By owner and user.
  /// Somebody is waiting for the dispatcher to act on them.
  bool are_urgent = false;

  bool are_observed = false;  ///< Only then are these kept.
  std::vector<StepChange> steps;
  std::vector<NameChange> names;
  std::vector<Relocation> relocations;
};

}  // namespace penstock::spool
