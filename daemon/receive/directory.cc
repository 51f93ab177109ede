#include "receive/directory.h"

#include <unistd.h>

#include <array>
#include <memory>
#include <mutex>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::receive {
namespace {

Failure not_regular() { return fail(ESTALE, "it is not a regular file there. Move it out of the way."); }

/// Lends the owner the permission that the mode denies, just for the moment of opening.
Result<Fd> open_despite_mode(const Directory& directory, const std::string& name, int flags) {
  static std::mutex mutex;  // Or a second thread could take the lent mode for the true one.
  const std::lock_guard lock(mutex);
  const std::optional<struct stat> status = TRY(directory.look_up(name));
  if (!status || !S_ISREG(status->st_mode)) return not_regular();
  const mode_t mode = status->st_mode & ALLPERMS;
  if (::fchmodat(directory.fd(), name.c_str(), mode | S_IRUSR | S_IWUSR, AT_SYMLINK_NOFOLLOW) != 0) {
    return fail(EACCES, "cannot open it: {}", errno_text(EACCES));
  }
  Result<Fd> fd = open_at(directory.fd(), name, flags);
  const bool is_same = fd && id_of(TRY(examine(fd->get()))) == id_of(*status);
  const int restored =
      is_same ? ::fchmod(fd->get(), mode)
              : ::fchmodat(directory.fd(), name.c_str(), mode & ACCESSPERMS, AT_SYMLINK_NOFOLLOW);
  if (restored != 0) return fail_errno("cannot restore its mode");
  return fd;
}

}  // namespace

Result<struct stat> examine(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return fail_errno("cannot examine it");
  return status;
}

Result<> set_attributes(int fd, const Attributes& attributes, bool is_directory) {
  mode_t mode = attributes.mode & (ACCESSPERMS | S_ISVTX);
  // On a directory S_ISGID only hands down its group, which a site relies on once it has set it.
  if (is_directory) mode |= S_IRWXU | ((attributes.mode | TRY(examine(fd)).st_mode) & S_ISGID);
  if (::fchmod(fd, mode) != 0) return fail_errno("cannot set its mode");
  const std::array times{to_timespec(attributes.atime_ns), to_timespec(attributes.mtime_ns)};
  if (::futimens(fd, times.data()) != 0) return fail_errno("cannot set its times");
  return {};
}

Result<Directory> Directory::adopt(Fd fd, std::string path) {
  const FileId id = id_of(TRY(examine(fd.get())));
  return Directory(std::move(fd), id, std::move(path));
}

Result<std::optional<struct stat>> Directory::look_up(const std::string& name) const {
  struct stat status{};
  if (::fstatat(fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  if (errno == ENOENT) return std::nullopt;
  return fail_errno("cannot examine it");
}

Result<Directory> Directory::open_child(const std::string& name) const {
  std::string path = join_path(path_, name);
  Fd child(::openat(fd(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (child) return adopt(std::move(child), std::move(path));
  const int code = errno;
  if (code != ENOTDIR && code != ELOOP) {
    return fail(code, "cannot enter {}: {}", printable(path), errno_text(code));
  }
  if (const std::optional<struct stat> status = TRY(look_up(name)); status && S_ISLNK(status->st_mode)) {
    return fail(ELOOP, "{} is a symbolic link there, and these are never followed. Use the path it leads to.",
                printable(path));
  }
  return fail(ENOTDIR, "{} is not a directory there. Move it out of the way, or use another name.",
              printable(path));
}

Result<RegularFile> Directory::open_regular(const std::string& name, int access) const {
  // Looking first keeps devices unopened; O_NONBLOCK covers a FIFO that is swapped in after the look.
  const std::optional<struct stat> seen = TRY(look_up(name));
  if (!seen) return fail(ENOENT, "it is no longer there. Write it again, or forget it.");
  if (!S_ISREG(seen->st_mode)) return not_regular();
  const int flags = access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;
  Result<Fd> fd = open_at(this->fd(), name, flags);
  if (!fd && fd.error().code == EACCES) fd = open_despite_mode(*this, name, flags);
  RegularFile file{TRY(std::move(fd))};
  file.status = TRY(examine(file.fd.get()));
  if (!S_ISREG(file.status.st_mode)) return not_regular();
  if (::fcntl(file.fd.get(), F_SETFL, 0) != 0) return fail_errno("cannot set its flags");
  return file;
}

Result<Fd> Directory::reopen() const {
  Fd readable(::openat(fd(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!readable) return fail_errno("cannot open its directory");
  return readable;
}

Result<> Directory::list(const std::function<bool(const std::string& name)>& visit) const {
  return list_directory(fd(), visit);
}

Result<> Entry::unlink(int flags) const {
  if (::unlinkat(directory.fd(), name.c_str(), flags) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove the old name");
  }
  return {};
}

}  // namespace penstock::receive
