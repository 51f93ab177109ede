#pragma once

// Calls on names in a directory of an export. None follows a symbolic link. They block, and are
// thread-safe.

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"
#include "receive/export/lenders.h"

namespace penstock::receive {

inline FileId id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

Result<struct stat> examine(int fd);

/// An open regular file.
struct RegularFile {
  Fd fd;
  struct stat status{};
  uint64_t size_bytes() const { return static_cast<uint64_t>(status.st_size); }
};

/// How far Directory::open_regular() goes when it is denied.
struct Opening {
  bool despite_mode = true;          ///< Its owner gets in whatever its mode.
  std::optional<uint32_t> as_owner;  ///< If it belongs to this user, open it as that one.
};

class Directory {
 public:
  /// `fd` may be an O_PATH descriptor; `path` is relative to the export. Its children get the same lenders.
  static Result<Directory> adopt(Fd fd, std::string path, std::shared_ptr<const Lenders> lenders = {});

  int fd() const { return fd_.get(); }
  FileId id() const { return id_; }
  const std::string& path() const { return path_; }

  /// Null unless it was opened for a request to an export that preserves owners.
  const std::shared_ptr<const Lenders>& lenders() const { return lenders_; }
  /// Whether it belonged to a lender when it was opened, or has its owner from one. Leaves errno alone.
  bool is_lent() const;

  /// Makes a system call on a name in it. If that is denied and it is lent, makes it again as its owner.
  template <class Call>
  int attempt(const Call& call) const {
    const int result = call();
    if (result >= 0 || !lenders_) return result;
    return attempt_as_owner(call);
  }

  /// Nothing if there is no such name.
  Result<std::optional<struct stat>> look_up(const std::string& name) const;

  /// A symbolic link is the error ELOOP, any other non-directory ENOTDIR.
  Result<Directory> open_child(const std::string& name) const;

  /// The same for a path of any depth, which may be empty. The result has `lenders`, and is reached with
  /// their help.
  Result<Directory> open_below(std::string_view path, std::shared_ptr<const Lenders> lenders = {}) const;

  /// An O_PATH descriptor of whatever has the name.
  Result<Fd> pin(const std::string& name) const;

  /// Opens nothing but a regular file.
  Result<RegularFile> open_regular(const std::string& name, int access_mode,
                                   const Opening& opening = {}) const;

  /// A descriptor that can be synced and changed.
  Result<Fd> reopen() const;

  /// Calls `on_name` with each name until it returns false.
  Result<> list(const std::function<bool(const std::string& name)>& on_name) const;

 private:
  Directory(Fd fd, const struct stat& status, std::string path, std::shared_ptr<const Lenders> lenders);
  int attempt_as_owner(const std::function<int()>& call) const;

  Fd fd_;
  FileId id_;
  std::string path_;
  std::shared_ptr<const Lenders> lenders_;
  bool was_a_lenders_;
};

/// A name in a directory.
struct Entry {
  const Directory& directory;
  std::string name;

  Result<std::optional<struct stat>> look_up() const { return directory.look_up(name); }
  /// The target of a symbolic link; nothing for anything else.
  std::optional<std::string> read_link() const;
  /// A name that is gone already is no error.
  Result<> unlink(int flags = 0) const;
};

}  // namespace penstock::receive
