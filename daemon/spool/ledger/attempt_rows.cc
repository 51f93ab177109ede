#include "spool/ledger/attempt_rows.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

template class RowTable<Attempt>;

std::vector<Attempt> AttemptRows::all() { return select("ORDER BY id"); }

}  // namespace penstock::spool
