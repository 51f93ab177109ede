#include "app/node_checks.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/path.h"
#include "base/text.h"
#include "fuse/mount_point.h"

namespace penstock {
namespace {

bool is_on_path(std::string_view program) {
  const char* const variable = ::secure_getenv("PATH");
  // libfuse also looks in /usr/bin.
  const std::string list = fmt::format("{}:/usr/bin:", variable == nullptr ? "" : variable);
  for (size_t from = 0, end = 0; (end = list.find(':', from)) != std::string::npos; from = end + 1) {
    if (::access(join_path(list.substr(from, end - from), program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

/// `path` or, if it is yet to be made, the directory in which it would be.
std::string nearest_existing(std::string path) {
  for (struct stat status{}; ::stat(path.c_str(), &status) != 0 && errno == ENOENT;)
    path = parent_of(path).empty() ? "/" : std::string(parent_of(path));
  return path;
}

}  // namespace

Result<uint64_t> writable_space(std::string path, bool may_be_missing) {
  if (may_be_missing) path = nearest_existing(std::move(path));
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return fail_errno("cannot use {}", printable(path));
  if (!S_ISDIR(status.st_mode)) return fail(ENOTDIR, "{} is not a directory", printable(path));
  struct statvfs space{};
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK | X_OK, AT_EACCESS) != 0 ||
      ::statvfs(path.c_str(), &space) != 0) {
    return fail_errno("user {} cannot write in {}", ::geteuid(), printable(path));
  }
  return space.f_bavail * space.f_frsize;
}

bool is_in_memory(const std::string& path) {
  const Result<Fd> nearest = open_path(nearest_existing(path), O_PATH);
  const FileSystemKind kind = nearest ? file_system_of(nearest->get()) : FileSystemKind::unknown;
  return kind == FileSystemKind::tmpfs || kind == FileSystemKind::ramfs;
}

Result<> check_fuse(const config::Config& config) {
  if (const Result<Fd> device = open_path("/dev/fuse", O_RDWR); !device) {
    return fail(device.error().code,
                "{}. Run `modprobe fuse`; a container needs that device and CAP_SYS_ADMIN.",
                device.error().message);
  }
  if (::geteuid() == 0) return {};
  if (!is_on_path("fusermount3")) return fail(ENOENT, "fusermount3 is missing. Install the package fuse3.");
  const std::string permissions = '\n' + read_small_file("/etc/fuse.conf").value_or("");
  if (std::ranges::any_of(config.mounts, &config::Mount::allow_other) &&
      permissions.find("\nuser_allow_other") == std::string::npos) {
    return fail(EPERM, "only root may use allow_other. Add the line user_allow_other to /etc/fuse.conf.");
  }
  return {};
}

Result<> check_mount_point(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) {
    return S_ISDIR(status.st_mode) ? fuse::check_mount_point_is_empty(path)
                                   : fail(ENOTDIR, "{} is not a directory. Move it.", printable(path));
  }
  if (errno == ENOTCONN) return {};  // A stale mount, which the daemon clears.
  const Result<uint64_t> space = writable_space(path, true);
  return space ? Result<>()
               : fail(space.error().code, "{}. Create {} for that user.", space.error().message,
                      printable(path));
}

Result<> check_listen(const link::Address& address) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code =
          ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return fail(ENOENT, "cannot resolve {}: {}. Correct `listen`.", printable(address.host),
                ::gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, ::freeaddrinfo);
  const Fd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int yes = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) == 0) return {};
  const int code = errno;
  return fail(code, "cannot listen at {}: {}. Give `listen` a free port at an address of this node.",
              link::to_string(address), errno_text(code));
}

}  // namespace penstock
