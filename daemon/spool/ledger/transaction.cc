#include "spool/ledger/transaction.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

Transaction::Transaction(sqlite::Database& database, const Meta& meta, Ids& ids, const Runtime& runtime)
    : nodes(database, changes_),
      names(database, changes_),
      versions(database, changes_),
      steps(database, changes_),
      attempts(database, changes_),
      kept_files(database, changes_),
      away(database),
      residue(database),
      cancellations(database, steps),
      database_(database),
      meta_(meta),
      ids_(ids),
      now_(runtime.now()),
      now_ns_(runtime.wall_ns()) {}

Meta& Transaction::change_meta() {
  if (!changed_meta_) changed_meta_ = meta_;
  return *changed_meta_;
}

Due Transaction::due_in(Duration delay) const {
  // From 1, since 0 means no delay.
  return 1 + std::chrono::duration_cast<std::chrono::milliseconds>(now_.time_since_epoch() + delay).count();
}

void Transaction::flush() {
  nodes.flush();
  names.flush();
  versions.flush();
  steps.flush();
  attempts.flush();
  kept_files.flush();
  for (const auto& [key, delta] : changes_.file_counts) {
    if (delta.files == 0 && delta.bytes == 0) continue;
    database_.run(R"sql(
        INSERT INTO file_counts VALUES(?, ?, ?, ?)
        ON CONFLICT(uid, state) DO UPDATE SET files = files + excluded.files, bytes = bytes + excluded.bytes)sql",
                  key.first, key.second, delta.files, delta.bytes);
  }
  for (const auto& [key, delta] : changes_.step_counts) {
    if (delta == 0) continue;
    database_.run(R"sql(
        INSERT INTO step_counts VALUES(?, ?, ?)
        ON CONFLICT(uid, user_uid) DO UPDATE SET steps = steps + excluded.steps)sql",
                  key.first, key.second, delta);
  }
  if (!changed_meta_) return;
  database_.begin();
  if (meta_.spool_id.empty()) {
    RowSql<Meta>::insert(database_, *changed_meta_);
  } else {
    RowSql<Meta>::update(database_, meta_, *changed_meta_);
  }
}

}  // namespace penstock::spool
