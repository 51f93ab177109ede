#include "receive/export/directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/linux_abi.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/identity.h"
#include "receive/export/inode_lock.h"
#include "receive/export/lenders.h"

namespace penstock::receive {
namespace {

/// How often one call follows its directory to a new owner.
constexpr int kMaxOwnersTried = 4;

Failure not_regular() { return fail(ESTALE, "it is not a regular file there. Move it out of the way."); }

/// Reaching a file and opening it are two steps here, since each may take another user's rights.
Result<Fd> open_after_denial(const Directory& directory, const std::string& name, int flags,
                             const Opening& opening) {
  const Fd pinned = TRY(directory.pin(name));
  const std::string path = path_of_descriptor(pinned.get());
  // Or a second thread could take a mode that is lent below for the true one.
  const InodeLock lock(id_of(TRY(examine(pinned.get()))));
  const struct stat status = TRY(examine(pinned.get()));
  if (!S_ISREG(status.st_mode)) return not_regular();
  const ActingAs reader(status.st_uid == opening.as_owner ? status.st_uid : current_user().uid);
  Fd fd(::open(path.c_str(), flags | O_CLOEXEC));
  if (fd) return fd;
  if (errno != EACCES || !opening.despite_mode) return fail_errno("cannot open it");

  const mode_t mode = status.st_mode & ALLPERMS;
  if (::chmod(path.c_str(), mode | S_IRUSR | S_IWUSR) != 0) {
    return fail(EACCES, "cannot open it: {}", errno_text(EACCES));
  }
  fd = Fd(::open(path.c_str(), flags | O_CLOEXEC));
  const int code = errno;
  if (::chmod(path.c_str(), mode) != 0) return fail_errno("cannot restore its mode");
  if (!fd) return fail(code, "cannot open it: {}", errno_text(code));
  return fd;
}

}  // namespace

Result<struct stat> examine(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return fail_errno("cannot examine it");
  return status;
}

Directory::Directory(Fd fd, const struct stat& status, std::string path,
                     std::shared_ptr<const Lenders> lenders)
    : fd_(std::move(fd)),
      id_(id_of(status)),
      path_(std::move(path)),
      lenders_(std::move(lenders)),
      was_a_lenders_(lenders_ && lenders_->has(path_, status.st_uid) &&
                     (status.st_mode & S_IRWXU) == S_IRWXU) {}

Result<Directory> Directory::adopt(Fd fd, std::string path, std::shared_ptr<const Lenders> lenders) {
  const struct stat status = TRY(examine(fd.get()));
  return Directory(std::move(fd), status, std::move(path), std::move(lenders));
}

bool Directory::is_lent() const {
  if (was_a_lenders_ || !lenders_) return was_a_lenders_;
  const int code = errno;
  const Result<struct stat> status = examine(fd());
  const bool is_handed_over = status && lenders_->have_handed_over(id_, path_, status->st_uid);
  errno = code;
  return is_handed_over;
}

int Directory::attempt_as_owner(const std::function<int()>& call) const {
  if (!lacks_rights(errno) || !is_lent()) return -1;
  std::optional<uint32_t> tried;
  for (int round = 0; round < kMaxOwnersTried && lacks_rights(errno); ++round) {
    struct stat status{};
    if (::fstat(fd(), &status) != 0 || status.st_uid == 0 || status.st_uid == tried) break;
    tried = status.st_uid;
    const ActingAs owner(status.st_uid);
    if (const int result = call(); result >= 0) return result;
  }
  return -1;
}

Result<std::optional<struct stat>> Directory::look_up(const std::string& name) const {
  struct stat status{};
  if (attempt([&] { return ::fstatat(fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW); }) == 0)
    return status;
  if (errno == ENOENT) return std::nullopt;
  return fail_errno("cannot examine it");
}

Result<Directory> Directory::open_child(const std::string& name) const {
  std::string path = join_path(path_, name);
  Fd child(
      attempt([&] { return ::openat(fd(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC); }));
  if (child) return adopt(std::move(child), std::move(path), lenders_);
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

Result<Directory> Directory::open_below(std::string_view path, std::shared_ptr<const Lenders> lenders) const {
  if (!path.empty()) {
    const linux_abi::OpenHow how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                                 .resolve = linux_abi::kResolveBeneath | linux_abi::kResolveNoSymlinks};
    Fd below(
        static_cast<int>(::syscall(linux_abi::kOpenat2, fd(), std::string(path).c_str(), &how, sizeof how)));
    if (below) return adopt(std::move(below), join_path(path_, path), std::move(lenders));
  }
  // One name at a time finds what is in the way, asks the lenders, and works where openat2() is missing.
  Fd copy(::fcntl(fd(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno("cannot open the export");
  Directory reached = TRY(adopt(std::move(copy), path_, std::move(lenders)));
  while (!path.empty()) reached = TRY(reached.open_child(std::string(pop_component(path))));
  return reached;
}

Result<Fd> Directory::pin(const std::string& name) const {
  Fd pinned(attempt([&] { return ::openat(fd(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC); }));
  if (!pinned) return fail_errno("cannot examine it");
  return pinned;
}

Result<RegularFile> Directory::open_regular(const std::string& name, int access_mode,
                                            const Opening& opening) const {
  // Looking first keeps devices unopened; O_NONBLOCK covers a FIFO that is swapped in after the look.
  const std::optional<struct stat> seen = TRY(look_up(name));
  if (!seen) return fail(ENOENT, "it is no longer there. Write it again, or forget it.");
  if (!S_ISREG(seen->st_mode)) return not_regular();
  const int flags = access_mode | O_NONBLOCK | O_NOCTTY;
  Result<Fd> fd = open_at(this->fd(), name, flags | O_NOFOLLOW);
  if (!fd && fd.error().code == EACCES) fd = open_after_denial(*this, name, flags, opening);
  RegularFile file{TRY(std::move(fd))};
  file.status = TRY(examine(file.fd.get()));
  if (!S_ISREG(file.status.st_mode)) return not_regular();
  if (::fcntl(file.fd.get(), F_SETFL, 0) != 0) return fail_errno("cannot set its flags");
  return file;
}

Result<Fd> Directory::reopen() const {
  Fd readable(attempt([&] { return ::openat(fd(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC); }));
  if (!readable) return fail_errno("cannot open its directory");
  return readable;
}

Result<> Directory::list(const std::function<bool(const std::string& name)>& on_name) const {
  Result<> listed;
  attempt([&] {
    listed = list_directory(fd(), on_name);
    errno = listed ? 0 : listed.error().code;
    return listed ? 0 : -1;
  });
  return listed;
}

std::optional<std::string> Entry::read_link() const {
  std::string target(kMaxPathBytes + 1, '\0');
  const int length = directory.attempt([&] {
    return static_cast<int>(::readlinkat(directory.fd(), name.c_str(), target.data(), target.size()));
  });
  if (length < 0) return std::nullopt;
  target.resize(length);
  return target;
}

Result<> Entry::unlink(int flags) const {
  if (directory.attempt([&] { return ::unlinkat(directory.fd(), name.c_str(), flags); }) != 0 &&
      errno != ENOENT) {
    return fail_errno("cannot remove the old name");
  }
  return {};
}

}  // namespace penstock::receive
