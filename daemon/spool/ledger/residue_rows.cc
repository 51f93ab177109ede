#include "spool/ledger/residue_rows.h"

#include "spool/ledger/sqlite.h"

namespace penstock::spool {

sqlite::Database& ResidueRows::begun() {
  database_.begin();
  return database_;
}

void ResidueRows::add(std::string_view path, const SentContent& content, Id as_of) {
  begun().run(R"sql(
      INSERT INTO residue(path, size_bytes, mtime_ns, digest, as_of) VALUES(?, ?, ?, ?, ?)
      ON CONFLICT(path, digest)
      DO UPDATE SET mtime_ns = excluded.mtime_ns, as_of = max(as_of, excluded.as_of))sql",
              path, content.size_bytes, content.mtime_ns, content.digest.raw(), as_of);
  begun().run("DELETE FROM residue WHERE id <= (SELECT max(id) FROM residue) - ?", kMost);
}

std::vector<SentContent> ResidueRows::at(std::string_view path, size_t most) {
  sqlite::Statement statement = begun().prepare(
      "SELECT size_bytes, mtime_ns, digest FROM residue WHERE path = ? ORDER BY id DESC LIMIT ?");
  statement.bind(path, most);
  std::vector<SentContent> contents;
  while (statement.step()) {
    SentContent content;
    std::optional<Digest> digest;
    statement.read(content.size_bytes, content.mtime_ns, digest);
    content.digest = digest.value_or(Digest());
    contents.push_back(content);
  }
  return contents;
}

std::vector<std::string> ResidueRows::links_to(std::string_view target, const PathRange& range) {
  const Digest digest = SentContent::of_link(target).digest;
  sqlite::Statement statement = begun().prepare(
      "SELECT path FROM residue INDEXED BY residue_of_links WHERE mtime_ns = 0 AND digest = ? AND path >= ? "
      "AND path < ?");
  std::vector<std::string> paths;
  for (statement.bind(digest.raw(), range.low, range.high); statement.step();)
    statement.read(paths.emplace_back());
  return paths;
}

void ResidueRows::drop(std::string_view path, Id as_of) {
  begun().run("DELETE FROM residue WHERE path = ? AND as_of <= ?", path, as_of);
}

void ResidueRows::move_below(std::string_view from, std::string_view to, Id as_of) {
  const PathRange range = PathRange::below(from);
  begun().run(R"sql(
      UPDATE OR REPLACE residue SET path = CAST(?1 || substr(path, ?2) AS BLOB)
      WHERE path > ?3 AND path < ?4 AND as_of < ?5)sql",
              to, from.size() + 1, range.low, range.high, as_of);
}

}  // namespace penstock::spool
