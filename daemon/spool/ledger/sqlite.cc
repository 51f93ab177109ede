#include "spool/ledger/sqlite.h"

#include <sqlite3.h>

#include "spool/ledger/gathering_vfs.h"

namespace penstock::spool::sqlite {
namespace {

Exception exception_of(sqlite3* handle) {
  const int primary = sqlite3_errcode(handle) & 0xff;
  const int system = primary == SQLITE_IOERR || primary == SQLITE_CANTOPEN ? sqlite3_system_errno(handle) : 0;
  const bool full = primary == SQLITE_FULL || system == ENOSPC || system == EDQUOT;
  return {full ? ENOSPC : EIO, sqlite3_errmsg(handle) + (system != 0 ? " (" + errno_text(system) + ")" : "")};
}

void check(int result, sqlite3* handle) {
  if (result != SQLITE_OK) throw exception_of(handle);
}

std::string immutable_uri(std::string_view path) {
  std::string uri = "file:";
  for (const unsigned char byte : path) uri += fmt::format("%{:02x}", byte);
  return uri + "?immutable=1";
}

}  // namespace

Statement::~Statement() { sqlite3_reset(statement_); }

bool Statement::step() {
  const int result = sqlite3_step(statement_);
  if (result != SQLITE_ROW && result != SQLITE_DONE) throw exception_of(sqlite3_db_handle(statement_));
  return result == SQLITE_ROW;
}

void Statement::bind_next(std::string_view value) {
  // A null pointer would bind NULL.
  const char* const data = value.empty() ? "" : value.data();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite defines SQLITE_TRANSIENT that way.
  const int result = sqlite3_bind_blob64(statement_, ++bound_, data, value.size(), SQLITE_TRANSIENT);
  check(result, sqlite3_db_handle(statement_));
}

void Statement::bind_integer(int64_t value) {
  check(sqlite3_bind_int64(statement_, ++bound_, value), sqlite3_db_handle(statement_));
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Statement::blob(int column) const {
  const auto* const data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(const std::string& path, Access access) {
  // Its statistics take a lock at every allocation.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  const bool owns = access == Access::own;
  const std::string name = owns ? path : immutable_uri(path);
  const int flags =
      owns ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY | SQLITE_OPEN_URI;
  if (sqlite3_open_v2(name.c_str(), &handle_, flags | SQLITE_OPEN_NOMUTEX, gathering_vfs()) != SQLITE_OK) {
    const std::unique_ptr<sqlite3, int (*)(sqlite3*)> failed(handle_, sqlite3_close);
    throw exception_of(handle_);
  }
  // Otherwise a query on a partial index is planned again for every new value of a parameter.
  sqlite3_db_config(handle_, SQLITE_DBCONFIG_ENABLE_QPSG, 1, nullptr);
}

Database::~Database() {
  for (const auto& [sql, statement] : prepared_) sqlite3_finalize(statement);
  sqlite3_finalize(rollback_);
  sqlite3_close(handle_);
}

void Database::script(const char* sql) {
  check(sqlite3_exec(handle_, sql, nullptr, nullptr, nullptr), handle_);
}

sqlite3_stmt* Database::compile(const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v3(handle_, sql.c_str(), -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr),
        handle_);
  return statement;
}

Statement Database::prepare(const char* head, const char* tail) {
  sqlite3_stmt*& statement =
      prepared_[{reinterpret_cast<uintptr_t>(head), reinterpret_cast<uintptr_t>(tail)}];
  if (statement == nullptr) statement = compile(std::string(head) + tail);
  return Statement(statement);
}

Statement Database::prepare_variant(const char* family, uint64_t variant, std::string (*text_of)(uint64_t)) {
  sqlite3_stmt*& statement = prepared_[{reinterpret_cast<uintptr_t>(family), variant}];
  if (statement == nullptr) statement = compile(text_of(variant));
  return Statement(statement);
}

void Database::begin() {
  if (sqlite3_get_autocommit(handle_) == 0) return;
  // Now, since roll_back() must not throw.
  if (rollback_ == nullptr) rollback_ = compile("ROLLBACK");
  run("BEGIN");
}

void Database::commit() {
  if (sqlite3_get_autocommit(handle_) == 0) run("COMMIT");
}

void Database::roll_back() {
  if (sqlite3_get_autocommit(handle_) != 0) return;
  sqlite3_step(rollback_);
  sqlite3_reset(rollback_);
}

std::pair<int, int> Database::checkpoint() {
  int logged = 0;
  int moved = 0;
  const int result = sqlite3_wal_checkpoint_v2(handle_, nullptr, SQLITE_CHECKPOINT_PASSIVE, &logged, &moved);
  if (result == SQLITE_BUSY) return {1, 0};
  check(result, handle_);
  return {logged, moved};
}

int64_t Database::rows_changed() const { return sqlite3_total_changes(handle_); }

}  // namespace penstock::spool::sqlite
