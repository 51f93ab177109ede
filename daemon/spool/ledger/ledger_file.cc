#include "spool/ledger/ledger_file.h"

#include <sqlite3.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "spool/ledger/row_table_sql.h"
#include "spool/ledger/schema.h"
#include "spool/ledger/sqlite.h"

namespace penstock::spool {
namespace {

// Every commit logs whole pages, and most change a few dozen bytes in each, so pages are small.
constexpr const char* kSettings = R"sql(
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -16384;
    PRAGMA temp_store = MEMORY;
    PRAGMA secure_delete = OFF;)sql";
constexpr const char* kUsualLogLimit = "PRAGMA journal_size_limit = 20000000";

constexpr int kCheckpointPages = 4096;
constexpr int kCatchUpPages = 16384;
constexpr int kCheckpointPagesOnFullDisk = 256;
constexpr Duration kCheckpointRetry = std::chrono::seconds(1);

std::string database_path(const std::string& directory) { return join_path(directory, "ledger.db"); }

/// 0 for a database that has no tables yet.
Result<int64_t> known_format_of(sqlite::Database& database, const std::string& path) {
  const int64_t version = database.number("PRAGMA user_version");
  if (version <= schema::kVersion) return version;
  return fail(EPROTONOSUPPORT,
              "the ledger {} has format {}, and this penstockd knows formats up to {}. It was left as it is; "
              "run the newer penstockd that wrote it.",
              printable(path), version, schema::kVersion);
}

void migrate(sqlite::Database& database, int64_t version) {
  if (version == schema::kVersion) return;
  database.script("BEGIN");
  for (const char* const migration : std::span(schema::kMigrations).subspan(std::max<int64_t>(version, 0)))
    database.script(migration);
  database.script(fmt::format("PRAGMA user_version = {}; COMMIT", schema::kVersion).c_str());
}

std::optional<std::string> read_destination_in_use(sqlite::Database& database, int64_t version) {
  const bool has_delivered = database.number(version < 3 ? R"sql(
      SELECT 1 FROM names WHERE announced AND NOT EXISTS
        (SELECT 1 FROM steps WHERE steps.node = names.node AND first AND NOT out AND NOT maybe_done)
      UNION ALL SELECT 1 FROM steps WHERE kind = ?)sql"
                                                         : R"sql(
      SELECT 1 FROM names WHERE content > 0 AND NOT EXISTS
        (SELECT 1 FROM steps WHERE steps.node = names.node AND first AND NOT in_flight AND NOT maybe_done)
      UNION ALL SELECT 1 FROM steps WHERE kind = ?)sql",
                                             OperationKind::remove) != 0;
  sqlite::Statement statement = database.prepare("SELECT destination FROM meta");
  if (!has_delivered || !statement.step()) return std::nullopt;
  std::string destination;
  statement.read(destination);
  return destination;
}

Meta read_meta(sqlite::Database& database) {
  Meta meta;
  sqlite::Statement statement = database.prepare(RowSql<Meta>::select());
  if (statement.step()) RowSql<Meta>::read(statement, meta);
  return meta;
}

LedgerFile::Pages read_pages(sqlite::Database& database) {
  const int64_t free = database.number("PRAGMA freelist_count");
  return {.used = database.number("PRAGMA page_count") - free, .free = free};
}

/// Runs `sql` with another setting than the usual one.
void run_with(sqlite::Database& database, const char* setting, const char* usual, const std::string& sql) {
  database.script(setting);
  try {
    database.script(sql.c_str());
  } catch (const sqlite::Exception&) {
    database.script(usual);
    throw;
  }
  database.script(usual);
}

Failure cannot_open(const std::string& path, const sqlite::Exception& exception) {
  return fail(exception.code(),
              "cannot open the ledger {}: {}. Check the disk, its free space and the file's owner.",
              printable(path), exception.what());
}

}  // namespace

uint64_t free_disk_bytes(int fd) {
  struct statvfs disk{};
  return ::fstatvfs(fd, &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
}

Result<std::unique_ptr<LedgerFile>> LedgerFile::open(const std::string& directory, const Runtime& runtime) {
  Fd reserve = TRY(open_path(join_path(directory, "reserve"), O_RDWR | O_CREAT, 0600));
  if (free_disk_bytes(reserve.get()) < kReserveBytes && ::ftruncate(reserve.get(), 0) != 0) {
    return fail_errno("cannot release the reserve in {}", printable(directory));
  }
  struct stat log{};
  const bool has_log = ::stat((database_path(directory) + "-wal").c_str(), &log) == 0 && log.st_size > 0;
  try {
    std::unique_ptr<LedgerFile> ledger(new LedgerFile(directory, std::move(reserve), !has_log, runtime));
    TRY(ledger->prepare());
    return ledger;
  } catch (const sqlite::Exception& exception) {
    return cannot_open(database_path(directory), exception);
  }
}

Result<std::optional<std::string>> LedgerFile::destination_in_use() {
  try {
    return read_destination_in_use(*database_, schema::kVersion);
  } catch (const sqlite::Exception& exception) {
    return cannot_open(database_path(directory_), exception);
  }
}

Result<std::optional<std::string>> LedgerFile::inspect_destination(const std::string& directory) {
  const std::string path = database_path(directory);
  if (::access(path.c_str(), F_OK) != 0 || ::access((path + "-wal").c_str(), F_OK) == 0) return std::nullopt;
  try {
    sqlite::Database database(path, sqlite::Access::inspect);
    const int64_t version = TRY(known_format_of(database, path));
    return version == 0 ? std::nullopt : read_destination_in_use(database, version);
  } catch (const sqlite::Exception& exception) {
    return cannot_open(path, exception);
  }
}

LedgerFile::LedgerFile(std::string directory, Fd reserve, bool log_was_missing, const Runtime& runtime)
    : directory_(std::move(directory)),
      runtime_(runtime),
      log_was_missing_(log_was_missing),
      reserve_(std::move(reserve)),
      database_(std::make_unique<sqlite::Database>(database_path(directory_))) {}

LedgerFile::~LedgerFile() = default;

Result<> LedgerFile::prepare() {
  const std::string path = database_path(directory_);
  const int64_t version = TRY(known_format_of(*database_, path));
  // SQLite gives its log the same permissions.
  ::chmod(path.c_str(), 0600);
  database_->script(kSettings);
  database_->script(kUsualLogLimit);
  migrate(*database_, version);
  meta_at_start_ = read_meta(*database_);
  can_shrink_ = database_->number("PRAGMA auto_vacuum") != 0;
  if (const Result<> rewritten = can_shrink_ ? Result<>() : rewrite(); !rewritten)
    log::warning("{}", rewritten.error().message);
  // This also switches off SQLite's own checkpoints, which would sync inside a FUSE request.
  sqlite3_wal_hook(
      database_->handle(),
      [](void* ledger, sqlite3* /*handle*/, const char* /*name*/, int pages) {
        static_cast<LedgerFile*>(ledger)->log_pages_ = pages;
        return SQLITE_OK;
      },
      this);
  checkpointer_ = std::make_unique<sqlite::Database>(path);
  checkpointer_->script("PRAGMA synchronous = NORMAL; SELECT count(*) FROM meta;");
  log_ = TRY(open_path(path + "-wal", O_RDWR));
  restore_reserve();
  return sync_fd(TRY(open_path(directory_, O_RDONLY | O_DIRECTORY)).get());
}

Result<> LedgerFile::commit(bool wrote) {
  if (wrote && sync_errno_ != 0) return fail(EIO, "{}", problem());
  database_->commit();
  if (!wrote) return {};
  ++commits_;
  last_failure_.clear();
  return {};
}

Error LedgerFile::note_failure(int code, std::string_view cause) {
  Error error = describe(code, cause);
  if (error.message != last_failure_) log::error("{}", error.message);
  last_failure_ = error.message;
  return error;
}

Result<> LedgerFile::sync() {
  const uint64_t wanted = commits_;
  const Lock lock(sync_mutex_);
  if (sync_errno_ == 0 && synced_ < wanted) {
    const uint64_t covered = commits_;
    if (::fdatasync(log_.get()) == 0) {
      synced_ = covered;
    } else {
      sync_errno_ = errno;
    }
  }
  if (sync_errno_ != 0) return fail(describe(EIO, "a sync failed: " + errno_text(sync_errno_)));
  return {};
}

Result<> LedgerFile::move_log() {
  try {
    auto [logged, moved] = checkpointer_->checkpoint();
    if (moved == logged) log_pages_.compare_exchange_strong(logged, 0);
    return {};
  } catch (const sqlite::Exception& exception) {
    return fail(
        describe(exception.code(), fmt::format("its log cannot be moved into it: {}", exception.what())));
  }
}

// SQLite up to 3.51.2 can corrupt a database if a checkpoint starts on a log that is wholly moved while a
// writer starts that log over. So one starts outside the lock only on a log that is known to have pages left.
void LedgerFile::checkpoint(SpoolMutex& mutex) {
  if (!has_checkpoint_due()) return;
  if (!checkpoint_retry_) {
    const int pages = log_pages_;
    // While writers are busy the log cannot start over, and moving it early would only move it twice.
    const bool busy = std::exchange(pages_last_seen_, pages) != pages;
    if (busy && has_reserve_ && pages < kCatchUpPages) return;
    if (move_log() && log_pages_ == 0) return;
  } else if (runtime_.now() < *checkpoint_retry_) {
    return;
  }
  const SpoolLock lock(mutex);
  checkpoint_now();
}

bool LedgerFile::has_checkpoint_due() const {
  return checkpoint_retry_ || log_pages_ >= (has_reserve_ ? kCheckpointPages : kCheckpointPagesOnFullDisk);
}

void LedgerFile::checkpoint_now() {
  const Result<> moved = move_log();
  const std::string failure = moved ? "" : moved.error().message;
  if (!moved && failure != checkpoint_failure_) log::error("{}", failure);
  checkpoint_failure_ = failure;
  checkpoint_retry_ = moved ? std::nullopt : std::optional(runtime_.now() + kCheckpointRetry);
}

Result<LedgerFile::Pages> LedgerFile::count_pages() {
  try {
    return read_pages(*database_);
  } catch (const sqlite::Exception& exception) {
    return cannot_shrink(exception.code(), exception.what());
  }
}

// It is one transaction, so a kill or a full disk leaves the ledger as it was.
Result<> LedgerFile::rewrite() {
  try {
    // One copy goes to a temporary file, which may be on this disk too, and one to the log.
    const auto needed_bytes =
        static_cast<uint64_t>(2 * read_pages(*database_).used * database_->number("PRAGMA page_size"));
    if (free_disk_bytes(reserve_.get()) < needed_bytes + kReserveBytes) {
      return cannot_shrink(ENOSPC, fmt::format("it must be rewritten once, which takes {} of free space",
                                               format_bytes(needed_bytes + kReserveBytes)));
    }
    run_with(*database_, "PRAGMA temp_store = FILE", "PRAGMA temp_store = MEMORY",
             "PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
    can_shrink_ = true;
    return {};
  } catch (const sqlite::Exception& exception) {
    return cannot_shrink(exception.code(),
                         fmt::format("its rewrite by way of /var/tmp failed: {}", exception.what()));
  }
}

Result<> LedgerFile::shrink(int most_pages) {
  if (sync_errno_ != 0) return fail(EIO, "{}", problem());
  if (!can_shrink_) return rewrite();
  try {
    database_->script(fmt::format("PRAGMA incremental_vacuum({})", most_pages).c_str());
    return {};
  } catch (const sqlite::Exception& exception) {
    return cannot_shrink(exception.code(), exception.what());
  }
}

Result<> LedgerFile::cut_log(SpoolMutex& mutex) {
  // As in checkpoint(), outside the lock only on a log that has pages left.
  const Result<> moved = log_pages_ > 0 ? move_log() : Result<>();
  const SpoolLock lock(mutex);
  if (!moved || log_pages_ > 0) checkpoint_now();
  if (sync_errno_ != 0) return fail(EIO, "{}", problem());
  try {
    // The commit that starts the log over cuts it. An empty log would pass for a lost one after a kill.
    run_with(*database_, "PRAGMA journal_size_limit = 0", kUsualLogLimit,
             fmt::format("PRAGMA user_version = {}", schema::kVersion));
    return {};
  } catch (const sqlite::Exception& exception) {
    return cannot_shrink(exception.code(), exception.what());
  }
}

Failure LedgerFile::cannot_shrink(int code, std::string_view cause) const {
  return fail(code, "the ledger {} cannot shrink: {}. {}{}", printable(database_path(directory_)), cause,
              code == ENOSPC ? "Free some space on that disk." : "Check that disk.",
              can_shrink_ ? "" : " The next start tries again.");
}

bool LedgerFile::give_up_reserve() {
  if (!has_reserve_.exchange(false)) return false;
  return ::ftruncate(reserve_.get(), 0) == 0;
}

void LedgerFile::restore_reserve() {
  if (has_reserve_) return;
  const bool still_there = ::lseek(reserve_.get(), 0, SEEK_END) == static_cast<off_t>(kReserveBytes);
  if (!still_there && free_disk_bytes(reserve_.get()) < 2 * kReserveBytes) return;
  has_reserve_ = ::posix_fallocate(reserve_.get(), 0, kReserveBytes) == 0;
}

std::string LedgerFile::problem() const {
  if (sync_errno_ != 0) return describe(EIO, "a sync failed: " + errno_text(sync_errno_)).message;
  if (!last_failure_.empty()) return last_failure_;
  if (!checkpoint_failure_.empty()) return checkpoint_failure_;
  return has_reserve_ ? "" : describe(ENOSPC, "its disk is nearly full").message;
}

Error LedgerFile::describe(int code, std::string_view cause) const {
  return {code, fmt::format("the ledger {}: {}. {}", printable(database_path(directory_)), cause,
                            code == ENOSPC ? "Free some space on that disk."
                                           : "Check that disk, then restart penstockd.")};
}

}  // namespace penstock::spool
