#include "app/spool_register.h"

#include <unistd.h>

#include <utility>

#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock {
namespace {

/// An entry holds the mount's path, a NUL and the spool's. Only its existence is sure after a power cut.
control::StraySpool stray_from(std::string_view entry) {
  const size_t mark = entry.find('\0');
  const std::string where = mark == std::string_view::npos
                                ? "an earlier spool"
                                : "the spool that was at " + printable(entry.substr(mark + 1));
  return {.mount = std::string(mark == std::string_view::npos ? "" : entry.substr(0, mark)),
          .notice = fmt::format(
              "{} may hold undelivered files, and no mount uses it. Mount its disk, or give it to a "
              "mount as `spool`, and restart; or give it up with `penstock acknowledge`.",
              where)};
}

}  // namespace

Result<> SpoolRegister::open(const std::string& state_dir) {
  path_ = join_path(state_dir, "spools-in-use");
  const Result<Fd> directory = open_path(path_, O_RDONLY | O_DIRECTORY);
  if (!directory) return directory.error().code == ENOENT ? Result<>() : fail(directory.error());
  return list_directory(directory->get(), [&](const std::string& name) {
    control::StraySpool stray = stray_from(read_small_file(join_path(path_, name)).value_or(""));
    const Lock lock(mutex_);
    strays_[name] = std::move(stray);
    return true;
  });
}

Result<> SpoolRegister::enter(std::string_view spool_id, const std::string& mount,
                              const std::string& directory) {
  const std::string name = to_hex(spool_id);
  {
    const Lock lock(mutex_);
    strays_.erase(name);
  }
  TRY(make_directories(path_, 0700));
  const Fd file = TRY(open_path(join_path(path_, name), O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(sync_fd(TRY(open_path(path_, O_RDONLY | O_DIRECTORY)).get()));
  TRY(write_at(file.get(), bytes_of(mount + '\0' + directory), 0));
  return sync_fd(file.get());
}

void SpoolRegister::strike(std::string_view spool_id) const {
  ::unlink(join_path(path_, to_hex(spool_id)).c_str());
}

std::vector<control::StraySpool> SpoolRegister::strays() const {
  const Lock lock(mutex_);
  std::vector<control::StraySpool> all;
  all.reserve(strays_.size());
  for (const auto& [name, stray] : strays_) all.push_back(stray);
  return all;
}

void SpoolRegister::give_up_strays(const std::string& mount) {
  Lock lock(mutex_);
  const std::map<std::string, control::StraySpool> known = strays_;
  // Status needs the lock, and must not wait for this disk.
  lock.unlock();
  for (const auto& [name, stray] : known) {
    if (!mount.empty() && stray.mount != mount) continue;
    log::info("gave up an earlier spool of {}", printable(stray.mount));
    ::unlink(join_path(path_, name).c_str());
    const Lock erasing(mutex_);
    strays_.erase(name);
  }
}

}  // namespace penstock
