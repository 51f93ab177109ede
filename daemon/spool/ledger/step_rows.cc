#include "spool/ledger/step_rows.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

// The numbers in these queries are those of OperationKind: 0 is `file`, and up to 6 they are changes.
// 11 is `reveal`, which belongs to no node.

template class RowTable<Step>;

std::vector<Step> StepRows::changes_of(Id node) {
  return select("INDEXED BY steps_by_node WHERE node = ? AND kind <= 6 ORDER BY id", node);
}

std::optional<Step> StepRows::first_of(Id node) {
  return select_one("INDEXED BY steps_by_node WHERE node = ? ORDER BY id LIMIT 1", node);
}

std::optional<Step> StepRows::first_change_of(Id node) {
  return select_one("INDEXED BY steps_by_node WHERE node = ? AND kind <= 6 ORDER BY id LIMIT 1", node);
}

std::optional<Step> StepRows::last_change_of(Id node) {
  return select_one("INDEXED BY steps_by_node WHERE node = ? AND kind <= 6 ORDER BY id DESC LIMIT 1", node);
}

std::vector<Step> StepRows::uploads_of(Id node) {
  return select("INDEXED BY steps_by_kind WHERE node = ? AND kind = 0 ORDER BY version, id", node);
}

std::optional<Step> StepRows::last_upload_of(Id node) {
  return select_one(
      "INDEXED BY steps_by_kind WHERE node = ? AND kind = 0 ORDER BY version DESC, id DESC LIMIT 1", node);
}

Id StepRows::latest_of(Id node, Id before) {
  return flushed().number(
      "SELECT id FROM steps INDEXED BY steps_by_node WHERE node = ? AND id < ? ORDER BY id DESC LIMIT 1",
      node, before);
}

bool StepRows::has_kind(Id node, OperationKind kind) {
  return flushed().number("SELECT 1 FROM steps INDEXED BY steps_by_kind WHERE node = ? AND kind = ?", node,
                          kind) != 0;
}

bool StepRows::mentions(Id node, Id version) {
  return flushed().number(R"sql(
      SELECT 1 FROM steps INDEXED BY steps_by_kind
      WHERE node = ? AND kind IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9) AND version = ?)sql",
                          node, version) != 0;
}

bool StepRows::reads(Id node, Id version) {
  return flushed().number(
             "SELECT 1 FROM steps INDEXED BY steps_by_kind WHERE node = ? AND kind IN (0, ?) AND version = ?",
             node, OperationKind::link, version) != 0;
}

std::optional<std::string> StepRows::path_before(StepEnd end, std::string_view limit) {
  sqlite::Statement statement = flushed().prepare(
      end == StepEnd::path
          ? "SELECT path FROM steps WHERE path < ? ORDER BY path DESC LIMIT 1"
          : "SELECT source FROM steps WHERE source > x'' AND source < ? ORDER BY source DESC LIMIT 1");
  if (!statement.bind(limit).step()) return std::nullopt;
  std::string path;
  statement.read(path);
  return path;
}

Id StepRows::latest_at(StepEnd end, std::string_view path, Id before, std::optional<OperationKind> ignored) {
  return flushed().number(end == StepEnd::path ? R"sql(
      SELECT id FROM steps INDEXED BY steps_by_path
      WHERE path = ? AND id < ? AND kind <> ? ORDER BY id DESC LIMIT 1)sql"
                                               : R"sql(
      SELECT id FROM steps INDEXED BY steps_by_source
      WHERE source = ? AND source > x'' AND id < ? AND kind <> ? AND kind <> 11
      ORDER BY id DESC LIMIT 1)sql",
                          path, before, ignored);
}

Id StepRows::latest_in(StepEnd end, const PathRange& range, Id before) {
  return flushed().number(end == StepEnd::path ? R"sql(
      SELECT max(id) FROM steps INDEXED BY steps_by_path WHERE path >= ? AND path < ? AND id < ?)sql"
                                               : R"sql(
      SELECT max(id) FROM steps INDEXED BY steps_by_source
      WHERE source >= ? AND source < ? AND source > x'' AND id < ? AND kind <> 11)sql",
                          range.low, range.high, before);
}

std::optional<Step> StepRows::next_to_replace(std::string_view path, Id after) {
  return select_one(
      "INDEXED BY steps_by_path WHERE path = ? AND id > ? AND (first OR replaces OR kind = ?) ORDER BY id "
      "LIMIT 1",
      path, after, OperationKind::rename);
}

std::optional<Step> StepRows::next_to_move(std::string_view source, Id after) {
  return select_one(
      "INDEXED BY steps_by_source WHERE source = ? AND source > x'' AND id > ? AND kind = ? ORDER BY id "
      "LIMIT 1",
      source, after, OperationKind::rename);
}

std::vector<Id> StepRows::ids_in(const PathRange& range, Id after, Id before) {
  return flushed().numbers(R"sql(
      SELECT id FROM steps INDEXED BY steps_by_path WHERE path >= ?1 AND path < ?2 AND id > ?3 AND id < ?4 UNION
      SELECT id FROM steps INDEXED BY steps_by_source
        WHERE source >= ?1 AND source < ?2 AND source > x'' AND id > ?3 AND id < ?4
      ORDER BY 1)sql",
                           range.low, range.high, after, before);
}

std::vector<Id> StepRows::ids_containing(std::string_view text, Id after) {
  return flushed().numbers(
      "SELECT id FROM steps WHERE id > ?2 AND (instr(path, ?1) OR instr(source, ?1)) ORDER BY id", text,
      after);
}

std::vector<Step> StepRows::descending(StepEnd end, std::string_view low, const StepKey& before,
                                       size_t most) {
  return select(end == StepEnd::path ? R"sql(
      INDEXED BY steps_by_path WHERE path >= ? AND (path, id) < (?, ?) ORDER BY path DESC, id DESC LIMIT ?)sql"
                                     : R"sql(
      INDEXED BY steps_by_source WHERE source >= ? AND source > x'' AND (source, id) < (?, ?)
      ORDER BY source DESC, id DESC LIMIT ?)sql",
                low, before.path, before.id, most);
}

std::vector<Step> StepRows::blocked(const StepKey& after, std::string_view high, size_t most) {
  return select(
      "INDEXED BY steps_blocked WHERE refused_at > 0 AND (path, id) > (?, ?) AND path < ? ORDER BY path, id "
      "LIMIT ?",
      after.path, after.id, high, most);
}

bool StepRows::any_blocked() {
  return flushed().number("SELECT 1 FROM steps INDEXED BY steps_blocked WHERE refused_at > 0") != 0;
}

StepRows::Uploads StepRows::count_uploads(const StepKey& after, std::string_view high, Id ticket,
                                          size_t most) {
  sqlite::Statement statement = flushed().prepare(R"sql(
      SELECT kind = 0 AND change_id <= ?4, size_bytes, path, id FROM steps INDEXED BY steps_by_path
      WHERE (path, id) > (?1, ?2) AND path < ?3 ORDER BY path, id)sql");
  statement.bind(after.path, after.id, high, ticket);
  Uploads uploads;
  for (size_t seen = 1; !uploads.last && statement.step(); ++seen) {
    bool counts = false;
    uint64_t size_bytes = 0;
    statement.read(counts, size_bytes);
    if (counts) uploads.count += {1, size_bytes};
    if (seen < most) continue;
    StepKey& last = uploads.last.emplace();
    statement.read(counts, size_bytes, last.path, last.id);
  }
  return uploads;
}

std::optional<Step> StepRows::previous(Id step) {
  return select_one("WHERE id < ? ORDER BY id DESC LIMIT 1", step);
}

std::vector<Step> StepRows::ready(Lane lane, size_t most) {
  return select(R"sql(
      INDEXED BY steps_ready WHERE waits_for = 0 AND due = 0 AND in_flight = 0 AND gate = 0 AND fate <> 1
      AND lane = ? ORDER BY id LIMIT ?)sql",
                lane, most);
}

std::vector<Step> StepRows::waiting_for(Id step, Id after, size_t most) {
  return select(
      "INDEXED BY steps_waiting WHERE waits_for = ? AND waits_for > 0 AND id > ? ORDER BY id LIMIT ?", step,
      after, most);
}

std::vector<Step> StepRows::delayed_until(Due until, size_t most) {
  return select("INDEXED BY steps_due WHERE due > 0 AND due <= ? ORDER BY due LIMIT ?", until, most);
}

Due StepRows::next_due() { return flushed().number("SELECT min(due) FROM steps WHERE due > 0"); }

std::vector<Step> StepRows::in_flight_or_with_caller() { return select("WHERE in_flight OR has_caller"); }

std::vector<Step> StepRows::spooled_uploads(Id after, size_t most) {
  return select("WHERE id > ? AND kind = 0 AND NOT has_caller ORDER BY id LIMIT ?", after, most);
}

// `for f in $(seq 100000); do echo > $f; touch $f.done; done` has many steps in each marker's range, and few
// changes before the first marker. A thousand directories with a marker each are the other way round.
std::vector<Step> StepRows::changes_in(const PathRange& range, const ChangeKey& before, size_t most) {
  const bool is_crowded =
      flushed().number(
          "SELECT 1 FROM steps INDEXED BY steps_by_path WHERE path >= ? AND path < ? LIMIT 1 OFFSET 256",
          range.low, range.high) != 0;
  return select(is_crowded ? R"sql(
      INDEXED BY steps_by_change WHERE (kind < 5 OR kind = 6 OR kind = 11) AND path >= ? AND path < ?
      AND (change_id, id) < (?, ?) ORDER BY change_id DESC, id DESC LIMIT ?)sql"
                           : R"sql(
      INDEXED BY steps_by_path WHERE (kind < 5 OR kind = 6 OR kind = 11) AND path >= ? AND path < ?
      AND (change_id, id) < (?, ?) ORDER BY change_id DESC, id DESC LIMIT ?)sql",
                range.low, range.high, before.change_id, before.id, most);
}

std::vector<Step> StepRows::changes_by(uint32_t uid, const ChangeKey& after, Id ticket, size_t most) {
  return select(R"sql(
      INDEXED BY steps_by_change WHERE (kind < 5 OR kind = 6 OR kind = 11) AND ? IN (uid, user_uid, iif(is_also_roots, 0, uid))
      AND (change_id, id) > (?, ?) AND change_id <= ? ORDER BY change_id, id LIMIT ?)sql",
                uid, after.change_id, after.id, ticket, most);
}

std::vector<Step> StepRows::to_examine(size_t most) {
  return select(
      "INDEXED BY steps_to_examine WHERE gate = 1 AND waits_for = 0 AND due = 0 AND fate <> 1 ORDER BY id "
      "LIMIT ?",
      most);
}

std::vector<Step> StepRows::parked_on(Id step) {
  return select("INDEXED BY steps_gated WHERE gate > 0 AND gate = 2 AND waits_for = ?", step);
}

std::vector<Step> StepRows::blocked_barriers() {
  return select(
      "INDEXED BY steps_gated WHERE gate > 0 AND gate = 1 AND waits_for = 0 AND refused_at > 0 AND due > 0");
}

std::vector<Step> StepRows::barriers(std::optional<uint32_t> uid, const PathRange& range, size_t most) {
  return select(R"sql(
      INDEXED BY steps_gated WHERE gate > 0 AND ? IN (-1, uid, user_uid) AND path >= ? AND path < ?
      AND fate = 0 LIMIT ?)sql",
                uid, range.low, range.high, most);
}

Id StepRows::lowest_ticket() {
  return flushed().number("SELECT min(ticket) FROM steps INDEXED BY steps_gated WHERE gate > 0");
}

std::optional<Step> StepRows::reveal_of(Id name) {
  return select_one("INDEXED BY steps_revealing WHERE kind = 11 AND name = ? ORDER BY id DESC LIMIT 1", name);
}

std::vector<Step> StepRows::reveals_of_removed() {
  return select("INDEXED BY steps_unwanted WHERE fate > 0 AND fate = 3 AND kind = 11");
}

std::vector<Step> StepRows::waiting_removals(uint32_t uid, size_t most) {
  return select(R"sql(
      INDEXED BY steps_removing WHERE gate >= 3 AND user_uid =
        (SELECT min(user_uid) FROM steps INDEXED BY steps_removing WHERE gate >= 3 AND user_uid >= ?)
      ORDER BY id LIMIT ?)sql",
                uid, most);
}

Id StepRows::last_waiting_removal(uint32_t uid) {
  return flushed().number(
      "SELECT id FROM steps INDEXED BY steps_removing WHERE gate >= 3 AND user_uid = ? ORDER BY id DESC "
      "LIMIT 1",
      uid);
}

std::vector<Step> StepRows::with_fate(Fate fate, std::optional<uint32_t> uid, size_t most) {
  return select("INDEXED BY steps_unwanted WHERE fate > 0 AND fate = ? AND ? IN (-1, user_uid) LIMIT ?", fate,
                uid, most);
}

void StepRows::add_vacancy(Id step, WriteKey<Step> /*key*/) {
  flushed().run("INSERT INTO vacancies VALUES(?)", step);
}

void StepRows::erase_vacancy(Id step, WriteKey<Step> /*key*/) {
  flushed().run("DELETE FROM vacancies WHERE step = ?", step);
}

Id StepRows::first_vacancy() { return flushed().number("SELECT min(step) FROM vacancies"); }

uint64_t StepRows::count(std::optional<uint32_t> uid) {
  return flushed().number("SELECT sum(steps) FROM step_counts WHERE ? IN (-1, uid, user_uid)", uid);
}

std::optional<Step> StepRows::oldest_change(std::optional<uint32_t> uid) {
  if (count(uid) == 0) return std::nullopt;
  return select_one("WHERE kind <= 6 AND ? IN (-1, uid, user_uid) ORDER BY id LIMIT 1", uid);
}

}  // namespace penstock::spool
