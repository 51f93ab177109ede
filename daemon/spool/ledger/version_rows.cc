#include "spool/ledger/version_rows.h"

#include "spool/ledger/row_table_sql.h"

namespace penstock::spool {

template class RowTable<Version>;

std::vector<Version> VersionRows::with_blob(Id blob) { return select("WHERE blob = ? AND blob > 0", blob); }

bool VersionRows::has_blob(Id blob) {
  return flushed().number("SELECT 1 FROM versions WHERE blob = ? AND blob > 0", blob) != 0;
}

uint64_t VersionRows::total_blob_bytes() {
  return flushed().number(
      "SELECT sum(bytes) FROM (SELECT max(blob_bytes) AS bytes FROM versions WHERE blob > 0 GROUP BY blob)");
}

std::vector<Version> VersionRows::packed(Id after_blob, size_t most) {
  return select("INDEXED BY versions_local WHERE blob > ? AND blob > 0 AND pack > 0 ORDER BY blob LIMIT ?",
                after_blob, most);
}

std::vector<Version> VersionRows::local_drafts_and_copies() {
  return select("INDEXED BY versions_local WHERE blob > 0 AND (status = 0 OR delivered_ns > 0)");
}

std::vector<Version> VersionRows::large_and_undelivered(uint64_t least_bytes, size_t most) {
  return select(
      "INDEXED BY versions_local WHERE blob > 0 AND delivered_ns = 0 AND (blob_bytes > ? OR status = 0) "
      "LIMIT ?",
      least_bytes, most);
}

Checksum VersionRows::checksum_of(const Version& version) {
  std::string encoded;
  sqlite::Statement statement = flushed().prepare("SELECT blocks FROM versions WHERE id = ?");
  if (statement.bind(version.id).step()) statement.read(encoded);
  return {version.size_bytes, decode_blocks(encoded).value_or(std::vector<Block>())};
}

void VersionRows::set_blocks(Id version, const Checksum& checksum, WriteKey<Version> /*key*/) {
  flushed().run("UPDATE versions SET blocks = ? WHERE id = ?", encode_blocks(checksum.blocks), version);
}

}  // namespace penstock::spool
