#pragma once

// Calls on single names in a directory of an export. None follows a symbolic link. They block, and are
// thread-safe.

#include <sys/stat.h>

#include <compare>
#include <functional>
#include <optional>
#include <string>

#include "base/attributes.h"
#include "base/fd.h"

namespace penstock::receive {

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;
  auto operator<=>(const FileId&) const = default;
};
inline FileId id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

Result<struct stat> examine(int fd);

/// Gives an open file or directory the permissions and times, less what an export does not allow.
Result<> set_attributes(int fd, const Attributes& attributes, bool is_directory);

/// An open regular file.
struct RegularFile {
  Fd fd;
  struct stat status{};
  uint64_t size_bytes() const { return static_cast<uint64_t>(status.st_size); }
};

class Directory {
 public:
  /// `fd` may be an O_PATH descriptor; `path` is relative to the export.
  static Result<Directory> adopt(Fd fd, std::string path);

  int fd() const { return fd_.get(); }
  FileId id() const { return id_; }
  const std::string& path() const { return path_; }

  /// Nothing if there is no such name.
  Result<std::optional<struct stat>> look_up(const std::string& name) const;

  /// A symbolic link is the error ELOOP, any other non-directory ENOTDIR.
  Result<Directory> open_child(const std::string& name) const;

  /// Opens nothing but a regular file. Its owner gets in whatever its mode.
  Result<RegularFile> open_regular(const std::string& name, int access) const;

  /// A descriptor that can be synced and changed.
  Result<Fd> reopen() const;

  /// Calls `visit` with each name until it returns false.
  Result<> list(const std::function<bool(const std::string& name)>& visit) const;

 private:
  Directory(Fd fd, FileId id, std::string path) : fd_(std::move(fd)), id_(id), path_(std::move(path)) {}

  Fd fd_;
  FileId id_;
  std::string path_;
};

/// A name in a directory.
struct Entry {
  const Directory& directory;
  std::string name;

  Result<std::optional<struct stat>> look_up() const { return directory.look_up(name); }
  /// A name that is gone already is no error.
  Result<> unlink(int flags = 0) const;
};

}  // namespace penstock::receive
