#include "spool/ledger/kept_file_rows.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

template class RowTable<KeptFile>;

bool KeptFileRows::any() { return flushed().number("SELECT 1 FROM kept_files") != 0; }

std::vector<KeptFile> KeptFileRows::of(Id node) { return select("WHERE node = ? ORDER BY id", node); }

std::vector<KeptFile> KeptFileRows::unused() {
  return select(R"sql(
      AS kept WHERE NOT EXISTS(SELECT 1 FROM away WHERE holder = kept.id AND holder > 0)
      AND NOT EXISTS(SELECT 1 FROM versions WHERE id = kept.version AND blob > 0 AND delivered_ns = 0)
      AND (version > 0 OR NOT (EXISTS(SELECT 1 FROM nodes WHERE id = kept.node) OR
                               EXISTS(SELECT 1 FROM steps INDEXED BY steps_by_node WHERE node = kept.node))))sql");
}

}  // namespace penstock::spool
