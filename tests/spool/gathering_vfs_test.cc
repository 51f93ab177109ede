// What a kill leaves of a database whose log is gathered, as SQLite's own VFS reads it.

#include "spool/ledger/gathering_vfs.h"

#include <sqlite3.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "rig.h"
#include "spool/ledger/sqlite.h"

namespace penstock::testing {
namespace {

class Sqlite {
 public:
  Sqlite(const std::string& path, const char* vfs) {
    CHECK(sqlite3_open_v2(path.c_str(), &handle_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, vfs) ==
          SQLITE_OK);
  }
  Sqlite(const Sqlite&) = delete;
  Sqlite& operator=(const Sqlite&) = delete;
  ~Sqlite() { sqlite3_close(handle_); }

  /// Every value of every row, or the error.
  std::string run(const std::string& sql) {
    std::string values;
    const auto collect = [](void* all, int count, char** row, char** /*names*/) {
      for (const char* const value : std::span(row, count))
        static_cast<std::string*>(all)->append(value) += ' ';
      return 0;
    };
    const int result = sqlite3_exec(handle_, sql.c_str(), collect, &values, nullptr);
    return result == SQLITE_OK ? values : sqlite3_errstr(result);
  }

  std::string content() { return run("PRAGMA integrity_check; SELECT * FROM t"); }

 private:
  sqlite3* handle_ = nullptr;
};

/// While it lives, the disk is full for one of SQLite's writes: the `count`th from now.
class OneFullWrite {
 public:
  explicit OneFullWrite(size_t count) {
    left_ = count;
    replace_write(reinterpret_cast<sqlite3_syscall_ptr>(write));
  }
  OneFullWrite(const OneFullWrite&) = delete;
  OneFullWrite& operator=(const OneFullWrite&) = delete;
  ~OneFullWrite() { replace_write(nullptr); }

  static bool came() { return left_ == 0; }

 private:
  static ssize_t write(int fd, const void* data, size_t size, off_t offset) {
    if (came() || --left_ > 0) return ::pwrite(fd, data, size, offset);
    errno = ENOSPC;
    return -1;
  }

  static void replace_write(sqlite3_syscall_ptr replacement) {
    sqlite3_vfs* const vfs = sqlite3_vfs_find("unix");
    // A build of SQLite uses one of the two.
    for (const char* const name : {"pwrite", "pwrite64"}) vfs->xSetSystemCall(vfs, name, replacement);
  }

  static inline size_t left_ = 0;
};

/// A gathered database, and one in memory that gets the same changes.
class GatheredLog : public ::testing::Test {
 protected:
  GatheredLog() {
    gathered_.run("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
    // With a constraint to check, a statement can be undone apart from its transaction.
    both("CREATE TABLE t(id INTEGER PRIMARY KEY, text NOT NULL)");
  }

  void both(const std::string& sql) { EXPECT_EQ(gathered_.run(sql), model_.run(sql)) << sql; }

  static std::string fill(size_t first, size_t count, size_t stamp) {
    return fmt::format(
        "WITH n(i) AS (SELECT {} UNION ALL SELECT i + 1 FROM n LIMIT {}) "
        "REPLACE INTO t SELECT i, printf('%400d', {}) FROM n;",
        first, count, stamp);
  }

  std::string left_by_a_kill() const {
    const TempDir image;
    for (const char* const name : {"db", "db-wal"}) std::filesystem::copy(directory_ / name, image / name);
    Sqlite reopened(image / "db", "unix");
    reopened.run("PRAGMA synchronous = OFF");
    return reopened.content();
  }

  TempDir directory_;
  Sqlite gathered_{directory_ / "db", spool::sqlite::gathering_vfs()};
  Sqlite model_{":memory:", nullptr};
};

TEST_F(GatheredLog, HoldsEveryCommitAndNothingElse) {
  std::mt19937 random(1);
  for (size_t round = 0; round < 200; ++round) {
    // With the small cache, pages go to the log before their commit, and are read back and rewritten there.
    gathered_.run(random() % 2 == 0 ? "PRAGMA cache_size = 10" : "PRAGMA cache_size = 2000");
    const std::string before = model_.content();
    both("BEGIN");
    for (size_t change = random() % 3; change < 3; ++change) {
      const size_t first = random() % 100;
      const size_t most = round % 2 == 0 ? 3 : 300;
      both(fill(first, 1 + random() % most, 3 * round + change));
    }
    ASSERT_TRUE(left_by_a_kill() == before) << round;
    both(random() % 4 == 0 ? "ROLLBACK" : "COMMIT");
    ASSERT_TRUE(left_by_a_kill() == model_.content()) << round;
    ASSERT_TRUE(gathered_.content() == model_.content()) << round;
  }
}

TEST_F(GatheredLog, AWriteThatFailsAnywhereFailsItsCommit) {
  both(fill(0, 10, 0));
  size_t failures = 0;
  for (uint64_t bytes = std::filesystem::file_size(directory_ / "db-wal");; bytes += 1000) {
    std::optional<FileSizeLimit> limit(bytes);
    const std::string error = gathered_.run(fill(0, 200, 1));
    limit.reset();
    if (error.empty()) model_.run(fill(0, 200, 1));
    ASSERT_TRUE(left_by_a_kill() == model_.content()) << error;
    ASSERT_TRUE(gathered_.content() == model_.content()) << error;
    if (error.empty()) break;
    ASSERT_LT(++failures, 1000U);
  }
  EXPECT_GT(failures, 80U);
}

TEST_F(GatheredLog, AFullDiskEndsTheWholeTransactionAndIsNamed) {
  both(fill(0, 200, 0));
  spool::sqlite::Database database(directory_ / "db");
  database.script("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 10");
  // Pages that one statement spills are still held when the next one reads from the log.
  const std::string changes = fill(300, 60, 1) + fill(0, 30, 2) + fill(500, 60, 3) + fill(0, 30, 4);
  size_t count = 1;
  for (;; ++count) {
    ASSERT_LT(count, 1000U);
    const OneFullWrite fault(count);
    try {
      database.script(("BEGIN;" + changes + "COMMIT").c_str());
      ASSERT_FALSE(OneFullWrite::came()) << count;
      break;
    } catch (const spool::sqlite::Exception& exception) {
      ASSERT_EQ(exception.code(), ENOSPC) << count << ": " << exception.what();
    }
    ASSERT_FALSE((sqlite3_get_autocommit(database.handle()) == 0)) << count;
    ASSERT_TRUE(left_by_a_kill() == model_.content()) << count;
  }
  EXPECT_GT(count, 10U);
  model_.run(changes);
  EXPECT_TRUE(left_by_a_kill() == model_.content());
}

}  // namespace
}  // namespace penstock::testing
