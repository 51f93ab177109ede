#include "spool/ledger/ledger.h"

#include <utility>

#include "spool/ledger/sqlite.h"

namespace penstock::spool {
namespace {

/// Changes within this time share a round of the dispatcher, unless somebody is waiting.
constexpr Duration kGatherChanges = std::chrono::milliseconds(50);

}  // namespace

Result<> Ledger::in_slices(const std::function<bool(Transaction&)>& slice) {
  const SpoolLock lock(mutex_);
  while (TRY(transact_locked(slice))) mutex_.let_others_in();
  return {};
}

void Ledger::count_change(Transaction& tx) {
  Meta& meta = tx.change_meta();
  ++meta.changes;
  meta.changed_ns = tx.now_ns();
}

Result<> Ledger::run(const Body& body) {
  for (bool may_retry = true;; may_retry = false) {
    Transaction tx(file_.database(), meta_, ids_, runtime_);
    tx.changes_.are_observed = !observers_.empty();
    const auto roll_back = [&]() REQUIRES(spool_lock) {
      file_.database().roll_back();
      for (const auto& task : tx.after_rollback_) task();
    };
    try {
      Result<> result = commit(tx, body);
      if (!result) roll_back();
      return result;
    } catch (const sqlite::Exception& exception) {
      roll_back();
      if (exception.code() == ENOSPC && may_retry && file_.give_up_reserve()) continue;
      return fail(file_.note_failure(exception.code(), exception.what()));
    }
  }
}

Result<> Ledger::commit(Transaction& tx, const Body& body) {
  const int64_t rows_before = file_.database().rows_changed();
  TRY(body(tx));
  if (deriver_ && !tx.changes_.touched_nodes.empty())
    deriver_(tx, std::exchange(tx.changes_.touched_nodes, {}));
  tx.flush();
  const bool wrote = file_.database().rows_changed() != rows_before;
  TRY(file_.commit(wrote));
  take_effect(tx, wrote);
  return {};
}

void Ledger::take_effect(Transaction& tx, bool wrote) {
  if (tx.changed_meta_) {
    if (tx.changed_meta_->changes != meta_.changes) marker_.record(tx.changed_meta_->changes);
    meta_ = std::move(*tx.changed_meta_);
  }
  for (const auto& task : tx.after_commit_) task();
  if (!wrote) return;
  if (!tx.changes_.steps.empty() || !tx.changes_.names.empty() || !tx.changes_.relocations.empty()) {
    for (Observer* const observer : observers_) observer->on_commit(tx.changes_);
  }
  alarm_.ring_within(tx.changes_.are_urgent ? Duration() : kGatherChanges);
}

}  // namespace penstock::spool
