#include "fuse/mount_point.h"

#include <linux/fs.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <string_view>

#include "base/log.h"
#include "base/text.h"

namespace penstock::fuse {
namespace {

/// <sys/mount.h>, which has MNT_DETACH, clashes with <linux/fs.h> in some versions of glibc.
constexpr int kDetach = 2;
/// Stale mounts can lie on top of each other.
constexpr int kMostStaleMounts = 16;

bool detach(std::string path) {
  if (::syscall(SYS_umount2, path.c_str(), kDetach) == 0) return true;
  std::array<std::string, 3> words = {"fusermount3", "-uzq", "--"};
  const std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(), path.data(),
                                          nullptr};
  pid_t child = 0;
  if (::posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) return false;
  int exit_status = 0;
  if (::waitpid(child, &exit_status, 0) != child) return false;
  return exit_status == 0;
}

/// statfs always asks the daemon, where stat could be answered from the kernel's cache.
bool is_stale(const std::string& path) {
  struct statfs ignored{};
  return ::statfs(path.c_str(), &ignored) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

std::string as_in_mount_table(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    escaped += std::string_view(" \t\n\\").find(c) == std::string_view::npos
                   ? std::string(1, c)
                   : fmt::format("\\{:03o}", int{c});
  }
  return escaped;
}

Result<> check_has_no_files(int directory, const std::string& path) {
  std::string example;
  const Result<> listed = list_directory(directory, [&](const std::string& name) {
    example = name;
    return false;
  });
  if (!listed)
    log::warning("cannot tell whether a mount on {} hides files: {}", printable(path),
                 listed.error().message);
  if (example.empty()) return {};
  return fail(ENOTEMPTY,
              "{0} has files from a time when nothing was mounted there, such as {1}. The mount hides them, "
              "and they are never sent. Stop the daemon, run `chattr -i {0}`, and move them away.",
              printable(path), printable(example));
}

}  // namespace

dev_t penstock_device_at(const std::string& path) {
  const std::string table = read_small_file("/proc/self/mountinfo", SIZE_MAX).value_or("");
  const size_t found = table.rfind(" / " + as_in_mount_table(path) + " ");
  if (found == std::string::npos) return 0;
  const size_t start = table.rfind('\n', found) + 1;
  const std::string line = table.substr(start, table.find('\n', found) - start);
  unsigned major = 0;
  unsigned minor = 0;
  const bool ours = line.find(" - fuse.penstock ") != std::string::npos;
  if (!ours || std::sscanf(line.c_str(), "%*u %*u %u:%u", &major, &minor) != 2) return 0;
  return makedev(major, minor);
}

Result<> check_mount_point_is_empty(const std::string& path) {
  if (penstock_device_at(path) != 0) return {};
  const Result<Fd> directory = open_path(path, O_PATH | O_DIRECTORY);
  return directory ? check_has_no_files(directory->get(), path) : Result<>();
}

Result<MountPoint> MountPoint::prepare(const std::string& path) {
  for (int cleared = 0; is_stale(path); ++cleared) {
    if (cleared == kMostStaleMounts || !detach(path)) {
      return fail(EBUSY, "cannot clear the stale mount on {0}. Run `umount -l {0}` as root.",
                  printable(path));
    }
    log::info("cleared the stale mount on {}", printable(path));
  }
  if (penstock_device_at(path) != 0) {
    return fail(EBUSY, "another penstockd is mounted on {}. Stop it, or choose another path.",
                printable(path));
  }
  TRY(make_directories(path, 0755));
  MountPoint point(path, TRY(open_path(path, O_RDONLY | O_DIRECTORY)));
  if (!point.make_immutable()) ::fchmod(point.directory_.get(), 0755);
  return point;
}

Result<> MountPoint::check_empty() const { return check_has_no_files(directory_.get(), path_); }

bool MountPoint::make_immutable() const {
  int flags = 0;
  if (::ioctl(directory_.get(), FS_IOC_GETFLAGS, &flags) != 0) return false;
  flags |= FS_IMMUTABLE_FL;
  return ::geteuid() == 0 && ::ioctl(directory_.get(), FS_IOC_SETFLAGS, &flags) == 0;
}

void MountPoint::lock() const {
  if (!make_immutable()) ::fchmod(directory_.get(), 0555);
}

}  // namespace penstock::fuse
