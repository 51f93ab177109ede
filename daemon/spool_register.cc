#include "daemon/spool_register.h"

#include <unistd.h>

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
  const std::string path = join_path(state_dir, "spools-in-use");
  TRY(make_directories(path, 0700));
  directory_ = TRY(open_path(path, O_RDONLY | O_DIRECTORY));
  const std::lock_guard lock(mutex_);
  return list_directory(directory_.get(), [&](const std::string& name) {
    strays_[name] = stray_from(read_small_file(join_path(path, name)).value_or(""));
    return true;
  });
}

Result<> SpoolRegister::enter(std::string_view spool_id, const std::string& mount,
                              const std::string& directory) {
  const std::string name = to_hex(spool_id);
  {
    const std::lock_guard lock(mutex_);
    strays_.erase(name);
  }
  const Fd file = TRY(open_at(directory_.get(), name, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(sync_fd(directory_.get()));
  TRY(write_at(file.get(), bytes_of(mount + '\0' + directory), 0));
  return sync_fd(file.get());
}

void SpoolRegister::strike(std::string_view spool_id) const {
  ::unlinkat(directory_.get(), to_hex(spool_id).c_str(), 0);
}

std::vector<control::StraySpool> SpoolRegister::strays() const {
  const std::lock_guard lock(mutex_);
  std::vector<control::StraySpool> all;
  all.reserve(strays_.size());
  for (const auto& [name, stray] : strays_) all.push_back(stray);
  return all;
}

void SpoolRegister::give_up_strays(const std::string& mount) {
  const std::lock_guard lock(mutex_);
  std::erase_if(strays_, [&](const auto& entry) {
    if (!mount.empty() && entry.second.mount != mount) return false;
    log::info("gave up an earlier spool of {}", printable(entry.second.mount));
    ::unlinkat(directory_.get(), entry.first.c_str(), 0);
    return true;
  });
}

}  // namespace penstock
