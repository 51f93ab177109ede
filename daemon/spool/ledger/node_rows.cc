#include "spool/ledger/node_rows.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

template class RowTable<Node>;

std::vector<Node> NodeRows::removed() { return select("WHERE links = 0"); }

std::vector<Node> NodeRows::troubled(std::optional<uint32_t> uid, size_t most) {
  return select("WHERE state >= 4 AND ? IN (-1, uid) ORDER BY state DESC LIMIT ?", uid, most);
}

std::vector<Node> NodeRows::in_state(FileState state, Id after, size_t most) {
  return select("INDEXED BY nodes_troubled WHERE state = ? AND state >= 4 AND id > ? ORDER BY id LIMIT ?",
                state, after, most);
}

std::vector<Node> NodeRows::missing(Id ticket) {
  return select("INDEXED BY nodes_missing WHERE missing_since > 0 AND missing_since <= ?", ticket);
}

bool NodeRows::any_directory_given_away() {
  return flushed().number(
             "SELECT 1 FROM nodes INDEXED BY directories_given_away WHERE former_owners > x'' AND mode >> 12 "
             "= 4") != 0;
}

FileCounts NodeRows::counts(std::optional<uint32_t> uid) {
  sqlite::Statement statement =
      flushed().prepare("SELECT state, files, bytes FROM file_counts WHERE ? IN (-1, uid)");
  FileCounts counts{};
  for (statement.bind(uid); statement.step();) {
    size_t state = 0;
    FileCount part;
    statement.read(state, part.files, part.bytes);
    if (state < counts.size()) counts.at(state) += part;
  }
  return counts;
}

}  // namespace penstock::spool
