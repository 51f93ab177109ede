#include "spool/ledger/name_rows.h"

#include <algorithm>

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

// The numbers in these queries are those of NameState. `mode >> 12 = 8` is S_ISREG.

template class RowTable<Name>;

std::optional<Name> NameRows::child(Id parent, std::string_view text) {
  return select_one("WHERE parent = ? AND text = ?", parent, text);
}

std::vector<Name> NameRows::children_by_age(Id parent, Id after, size_t most) {
  return select("WHERE parent = ? AND id > ? ORDER BY id LIMIT ?", parent, after, most);
}

std::vector<Name> NameRows::children_by_text(Id parent, std::string_view after, size_t most) {
  return select("WHERE parent = ? AND text > ? ORDER BY text LIMIT ?", parent, after, most);
}

std::vector<Name> NameRows::of(Id node) { return select("WHERE node = ? ORDER BY id", node); }

std::optional<Name> NameRows::oldest_of(Id node) {
  return select_one("WHERE node = ? ORDER BY id LIMIT 1", node);
}

Debts NameRows::debts_of(const Node& node, Id hint) {
  Debts debts;
  const auto add = [&](const std::optional<Name>& name) {
    if (!name) return;
    debts.content |= name->state.owes_content();
    debts.attributes |= name->state.owes_attributes();
    debts.last_turn = std::max(debts.last_turn, name->state.turn());
  };
  if (node.links == 1) add(has(hint) ? find(hint) : oldest_of(node.id));
  if (node.links <= 1) return debts;
  using Content = NameState::Content;
  for (const Content content : {Content::unsent, Content::current, Content::outdated}) {
    for (const bool attributes : {false, true}) {
      add(select_one(R"sql(
          INDEXED BY names_owing WHERE is_hard_link AND (content <> 1 OR owes_attributes OR turn > 0)
          AND node = ? AND content = ? AND owes_attributes = ? ORDER BY turn DESC LIMIT 1)sql",
                     node.id, content, attributes));
    }
  }
  return debts;
}

std::vector<Name> NameRows::links_owing_content(Id node) {
  return select(R"sql(
      INDEXED BY names_owing WHERE is_hard_link AND (content <> 1 OR owes_attributes OR turn > 0)
      AND node = ? AND content IN (0, 2) ORDER BY id)sql",
                node);
}

std::optional<Name> NameRows::other_link(const Name& name) {
  return select_one("WHERE node = ? AND id <> ? ORDER BY id LIMIT 1", name.node, name.id);
}

std::optional<Name> NameRows::other_link_owing_content(const Name& name) {
  const char* const clause = R"sql(
      INDEXED BY names_owing WHERE is_hard_link AND (content <> 1 OR owes_attributes OR turn > 0)
      AND node = ? AND content IN (0, 2) AND owes_attributes IN (0, 1) AND turn BETWEEN 1 AND ? AND id <> ? LIMIT 1)sql";
  std::optional<Name> other = select_one(clause, name.node, NameState::Turn::settling, name.id);
  return other ? other : select_one(clause, name.node, NameState::Turn::withheld, name.id);
}

std::optional<Name> NameRows::twin_of(Id node, Id name) {
  return select_one("WHERE node = ? AND id <> ? AND content = 1 ORDER BY id LIMIT 1", node, name);
}

std::vector<Name> NameRows::ripe(Due now, size_t most) {
  return select(
      "INDEXED BY names_waiting WHERE turn > 0 AND (turn, due) <= (3, ?) ORDER BY turn, due, change_id LIMIT "
      "?",
      now, most);
}

std::optional<Due> NameRows::next_due() {
  const std::vector<Name> next = ripe(INT64_MAX, 1);
  if (next.empty()) return std::nullopt;
  return next.front().state.due();
}

std::vector<Name> NameRows::bringing(Id ticket, const Name& after, size_t most) {
  using Turn = NameState::Turn;
  std::vector<Name> names;
  // One turn at a time, since SQLite would otherwise seek only by the turn.
  for (const Turn turn : {Turn::urgent, Turn::urgent_directory, Turn::settling}) {
    if (turn < after.state.turn() || !names.empty()) continue;
    const Name& from = turn == after.state.turn() ? after : Name();
    names = select(R"sql(
        INDEXED BY names_waiting WHERE turn > 0 AND turn = ? AND (due, change_id, id) > (?, ?, ?)
        AND +change_id <= ? ORDER BY due, change_id, id LIMIT ?)sql",
                   turn, from.state.due(), from.state.change_id(), from.id, ticket, most);
  }
  return names;
}

std::vector<Name> NameRows::unqueued(Id ticket, std::optional<uint32_t> uid, size_t most) {
  return select(R"sql(
      INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3 AND change_id <= ?1
      AND (SELECT ?2 IN (-1, uid, iif(former_owners > x'', 0, uid)) AND (content <> 1 OR mode >> 12 <> 4)
           FROM nodes WHERE nodes.id = node) LIMIT ?3)sql",
                ticket, uid, most);
}

Id NameRows::oldest_change() {
  return flushed().number(
      "SELECT min(change_id) FROM names INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3");
}

Id NameRows::newest_change() {
  return flushed().number(
      "SELECT max(change_id) FROM names INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3");
}

std::vector<Name> NameRows::settling_files(Due after, Due until, size_t most) {
  return select(R"sql(
      INDEXED BY names_waiting WHERE turn > 0 AND turn = 3 AND due > ? AND due <= ? AND content <> 1
      AND (SELECT mode >> 12 = 8 FROM nodes WHERE nodes.id = node) LIMIT ?)sql",
                after, until, most);
}

bool NameRows::will_bring_any_file() {
  return flushed().number(R"sql(
      SELECT 1 FROM names INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3 AND content <> 1
      AND (SELECT mode >> 12 = 8 FROM nodes WHERE nodes.id = node))sql") != 0;
}

bool NameRows::has_waiting_child(Id parent) {
  return flushed().number(
             "SELECT 1 FROM names INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3 AND +parent = ?",
             parent) != 0;
}

std::vector<Id> NameRows::waiting() {
  return flushed().numbers("SELECT id FROM names INDEXED BY names_waiting WHERE turn > 0");
}

NameRows::Pending NameRows::pending(std::optional<uint32_t> uid) {
  sqlite::Statement statement = flushed().prepare(R"sql(
      SELECT count(*), min(changed_ns) FROM names INDEXED BY names_waiting WHERE turn > 0 AND turn <= 3
      AND (?1 = -1 OR ?1 = (SELECT uid FROM nodes WHERE nodes.id = node)))sql");
  Pending pending;
  if (statement.bind(uid).step()) statement.read(pending.names, pending.oldest_ns);
  return pending;
}

}  // namespace penstock::spool
