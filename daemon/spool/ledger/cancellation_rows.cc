#include "spool/ledger/cancellation_rows.h"

#include "spool/ledger/sqlite.h"

namespace penstock::spool {

sqlite::Database& CancellationRows::begun() {
  steps_.flush();
  database_.begin();
  return database_;
}

void CancellationRows::add(const Cancellation& cancellation) {
  begun().run("INSERT INTO cancellations VALUES(?, ?, ?, ?, ?, ?)", cancellation.id, cancellation.path,
              cancellation.change_id, cancellation.uid, cancellation.is_also_roots, cancellation.step);
}

void CancellationRows::drop_for(Id step) {
  begun().run("DELETE FROM cancellations WHERE step = ? AND step > 0", step);
}

void CancellationRows::drop_before(Id id) { begun().run("DELETE FROM cancellations WHERE id < ?", id); }

bool CancellationRows::any() { return begun().number("SELECT 1 FROM cancellations") != 0; }

std::optional<Cancellation> CancellationRows::latest_across(Id ticket, const PathRange& range) {
  sqlite::Statement statement = begun().prepare(R"sql(
      SELECT id, path, change_id, uid, is_also_roots, step FROM cancellations INDEXED BY cancellations_by_path
      WHERE path >= ?2 AND path < ?3 AND id > ?1 AND change_id <= ?1
      AND NOT EXISTS (SELECT 1 FROM steps WHERE steps.id = step) ORDER BY id DESC LIMIT 1)sql");
  if (!statement.bind(ticket, range.low, range.high).step()) return std::nullopt;
  Cancellation found;
  statement.read(found.id, found.path, found.change_id, found.uid, found.is_also_roots, found.step);
  return found;
}

Id CancellationRows::change_at(std::string_view path) {
  return begun().number(R"sql(
      SELECT iif((SELECT fate FROM steps WHERE steps.id = step) > 1, 0, change_id) FROM cancellations
      WHERE path = ? AND uid >= 0 ORDER BY id DESC LIMIT 1)sql",
                        path);
}

std::vector<CancellationRows::Span> CancellationRows::after(Id ticket, uint32_t uid) {
  sqlite::Statement statement = begun().prepare(R"sql(
      SELECT change_id, id FROM cancellations WHERE id > ? AND ? IN (uid, iif(is_also_roots, 0, uid))
      AND NOT EXISTS (SELECT 1 FROM steps WHERE steps.id = step) ORDER BY id)sql");
  std::vector<Span> spans;
  for (statement.bind(ticket, uid); statement.step();) {
    Span& span = spans.emplace_back();
    statement.read(span.change_id, span.cancelled_at);
  }
  return spans;
}

}  // namespace penstock::spool
