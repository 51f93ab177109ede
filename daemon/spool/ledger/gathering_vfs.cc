#include "spool/ledger/gathering_vfs.h"

#include <sqlite3.h>

#include <memory>
#include <new>
#include <string>

#include "base/result.h"

namespace penstock::spool::sqlite {
namespace {

// A frame is a header and a page, which SQLite writes one after the other. Bytes 4 to 7 of the header are
// zero unless the frame ends a commit (sqlite.org/fileformat2.html, "WAL File Format"). Only the other frames
// are held back, and they mean nothing until one that ends a commit follows.
bool is_header_within_commit(std::string_view bytes) {
  return bytes.size() == 24 && bytes.substr(4, 4) == std::string_view("\0\0\0\0", 4);
}

/// The largest page. The base takes less than twice this in one write.
constexpr size_t kMostHeldBytes = 65536;

/// It locks the database once for the whole process, which saves four system calls a transaction.
sqlite3_vfs& base_vfs() {
  static sqlite3_vfs* const vfs = sqlite3_vfs_find("unix-excl");
  CHECK(vfs != nullptr);
  return *vfs;
}

/// An open log. It lies behind the base's own structure, in the memory that SQLite provides for both.
class Log {
 public:
  static Log& of(sqlite3_file* file) { return *std::launder(static_cast<Log*>(place(file))); }
  static void* place(sqlite3_file* file) { return reinterpret_cast<char*>(file) + base_vfs().szOsFile; }

  explicit Log(sqlite3_file* file) : file_(file), base_(*file->pMethods), methods_(base_) {
    methods_.xWrite = [](sqlite3_file* log, const void* data, int size, sqlite3_int64 offset) {
      return of(log).write({static_cast<const char*>(data), static_cast<size_t>(size)}, offset);
    };
    methods_.xClose = [](sqlite3_file* log) {
      log->pMethods = &of(log).base_;
      std::destroy_at(&of(log));
      return log->pMethods->xClose(log);
    };
    methods_.xRead = after_flush<&sqlite3_io_methods::xRead>;
    methods_.xSync = after_flush<&sqlite3_io_methods::xSync>;
    methods_.xTruncate = after_flush<&sqlite3_io_methods::xTruncate>;
    methods_.xFileSize = after_flush<&sqlite3_io_methods::xFileSize>;
    file->pMethods = &methods_;
  }

 private:
  // The frames that are lost may be those of an earlier statement. SQLITE_FULL would undo only the present
  // one; this error ends the transaction, and errno still tells the cause.
  template <auto kMethod, class... Arguments>
  static int after_flush(sqlite3_file* file, Arguments... arguments) {
    Log& log = of(file);
    return log.flush() != SQLITE_OK ? SQLITE_IOERR_WRITE : (log.base_.*kMethod)(file, arguments...);
  }

  int write(std::string_view bytes, sqlite3_int64 offset) {
    const bool adjoins = offset == offset_ + std::ssize(held_);
    const bool is_page_within_commit = page_is_next_ && adjoins;
    if (!adjoins || held_.size() + bytes.size() > kMostHeldBytes) {
      if (const int result = flush(); result != SQLITE_OK) return result;
      offset_ = offset;
    }
    held_ += bytes;
    page_is_next_ = is_header_within_commit(bytes);
    return page_is_next_ || is_page_within_commit ? SQLITE_OK : flush();
  }

  int flush() {
    page_is_next_ = false;
    if (held_.empty()) return SQLITE_OK;
    const int result = base_.xWrite(file_, held_.data(), static_cast<int>(held_.size()), offset_);
    offset_ += std::ssize(held_);
    held_.clear();
    return result;
  }

  sqlite3_file* const file_;
  const sqlite3_io_methods& base_;
  sqlite3_io_methods methods_;
  std::string held_;
  sqlite3_int64 offset_ = 0;  ///< Where `held_` belongs.
  bool page_is_next_ = false;
};

int open_file(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file, int flags, int* out_flags) {
  const int result = base_vfs().xOpen(&base_vfs(), name, file, flags, out_flags);
  if (result == SQLITE_OK && (flags & SQLITE_OPEN_WAL) != 0) new (Log::place(file)) Log(file);
  return result;
}

}  // namespace

const char* gathering_vfs() {
  static sqlite3_vfs vfs = base_vfs();
  static const bool registered = [] {
    CHECK(vfs.szOsFile % alignof(Log) == 0);
    vfs.zName = "penstock";
    vfs.szOsFile += sizeof(Log);
    vfs.xOpen = open_file;
    return sqlite3_vfs_register(&vfs, 0) == SQLITE_OK;
  }();
  CHECK(registered);
  return vfs.zName;
}

}  // namespace penstock::spool::sqlite
