#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/runtime.h"
#include "spool/ledger/attempt_rows.h"
#include "spool/ledger/away_rows.h"
#include "spool/ledger/cancellation_rows.h"
#include "spool/ledger/ids.h"
#include "spool/ledger/kept_file_rows.h"
#include "spool/ledger/name_rows.h"
#include "spool/ledger/node_rows.h"
#include "spool/ledger/residue_rows.h"
#include "spool/ledger/step_rows.h"
#include "spool/ledger/version_rows.h"

namespace penstock::spool {

/// The only way to the ledger's rows. Whoever has one holds the spool's lock. See Ledger::transact().
///
/// Before the commit, the state of each node that was touched is derived, and what is no longer needed is
/// dropped. Until then Node::state is the old one, and a removed node is still found, with no links.
class Transaction {
 public:
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  NodeRows nodes;
  NameRows names;
  VersionRows versions;
  StepRows steps;
  AttemptRows attempts;
  KeptFileRows kept_files;
  AwayRows away;
  ResidueRows residue;
  CancellationRows cancellations;

  const Meta& meta() const { return changed_meta_ ? *changed_meta_ : meta_; }
  Meta& change_meta();

  Id next_id() { return ids_.next(); }
  /// The calendar time, which stands still for a transaction.
  int64_t now_ns() const { return now_ns_; }
  Due due_in(Duration delay) const;

  /// Has a node derived anew whose rows did not change, because it is no longer open, say.
  void touch(Id node) { changes_.touched_nodes.try_emplace(node); }

  /// For the observers, who could not tell it from the rows.
  void note(Relocation relocation) {
    if (changes_.are_observed) changes_.relocations.push_back(std::move(relocation));
  }

  /// A transaction may be rolled back, and even run again, so all changes to memory go here. They run in
  /// order, still under the lock.
  void after_commit(std::function<void()> task) { after_commit_.push_back(std::move(task)); }
  /// For a cache that has seen uncommitted rows.
  void after_rollback(std::function<void()> task) { after_rollback_.push_back(std::move(task)); }

 private:
  friend class Ledger;

  Transaction(sqlite::Database& database, const Meta& meta, Ids& ids, const Runtime& runtime);
  /// Puts all changes into the database.
  void flush();

  sqlite::Database& database_;
  const Meta& meta_;
  std::optional<Meta> changed_meta_;
  Ids& ids_;
  const Instant now_;
  const int64_t now_ns_;
  Changes changes_;
  std::vector<std::function<void()>> after_commit_;
  std::vector<std::function<void()>> after_rollback_;
};

}  // namespace penstock::spool
