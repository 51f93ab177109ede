#include "receive/export/temporary_sweeper.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "base/units.h"
#include "receive/export/directory.h"
#include "receive/export/export_options.h"
#include "receive/export/guard.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// The file is this line, then paths that each end with a NUL.
constexpr std::string_view kMagic = "penstock temporaries ";
constexpr std::string_view kHead = "penstock temporaries 1\n";

/// Directories that are finished with are dropped from the file after about this many new ones.
constexpr size_t kSlack = 1024;
constexpr size_t kMaxMarked = 8192;
constexpr size_t kMaxRecordBytes = 256 * kMiB;

/// Returns whether any temporary is left.
Result<bool> sweep_directory(const Directory& root, std::string_view path, Duration lifetime,
                             const std::atomic<bool>& cancelled) {
  const Result<Directory> directory = root.open_below(path);
  if (!directory) {
    const int code = directory.error().code;
    return code != ENOENT && code != ENOTDIR && code != ELOOP;
  }
  bool left = false;
  TRY(directory->list([&](const std::string& name) {
    if (!name.starts_with(kTemporaryPrefix)) return !cancelled;
    const Entry entry{*directory, name};
    if (is_guard_name(name)) {
      left |= !remove_idle_guard(entry).value_or(false);
      return !cancelled;
    }
    const auto status = entry.look_up();
    if (status && (!*status || S_ISDIR((*status)->st_mode))) return true;
    // The real clock, because the kernel stamped the file by it.
    if (status && wall_time_ns() - to_ns((*status)->st_ctim) >= lifetime.count() && entry.unlink()) {
      log::info("removed the abandoned temporary {}", printable(join_path(directory->path(), name)));
    } else {
      left = true;
    }
    return !cancelled;
  }));
  return left || cancelled;
}

}  // namespace

TemporarySweeper::Registration& TemporarySweeper::Registration::operator=(Registration&& other) noexcept {
  std::swap(sweeper_, other.sweeper_);
  directory_.swap(other.directory_);
  return *this;
}

void TemporarySweeper::Registration::release(bool may_be_left) {
  TemporarySweeper* const owner = std::exchange(sweeper_, nullptr);
  if (owner == nullptr) return;
  const Lock lock(owner->mutex_);
  Use& use = owner->directories_.find(directory_)->second;
  --use.registrations;
  use.marked |= may_be_left;
}

Result<std::unique_ptr<TemporarySweeper>> TemporarySweeper::open(const std::string& state_directory,
                                                                 const ExportOptions& options) {
  TRY(make_directories(state_directory, 0700));
  Hash hash;
  hash.update(bytes_of(options.name + '\0' + options.path));
  const std::string path = join_path(state_directory, "temporaries-" + hash.digest().hex().substr(0, 16));
  const std::string content = read_small_file(path, kMaxRecordBytes).value_or("");
  if (content.starts_with(kMagic) && !content.starts_with(kHead)) {
    return fail(EPROTONOSUPPORT, "{} was written by a newer Penstock. Upgrade, or remove the file.",
                printable(path));
  }
  std::unique_ptr<TemporarySweeper> sweeper(new TemporarySweeper(path));
  Lock lock(sweeper->mutex_);
  size_t start = content.starts_with(kHead) ? kHead.size() : content.size();
  for (size_t end = 0; (end = content.find('\0', start)) != std::string::npos; start = end + 1) {
    const std::string directory = content.substr(start, end - start);
    if (wire::check_path(directory)) sweeper->directories_[directory].marked = true;
  }
  sweeper->rewrite();
  lock.unlock();
  return sweeper;
}

TemporarySweeper::~TemporarySweeper() {
  const Lock lock(mutex_);
  rewrite();
}

TemporarySweeper::Registration TemporarySweeper::register_in(const std::string& directory) {
  const Lock lock(mutex_);
  ++record(directory).registrations;
  Registration registration;
  registration.sweeper_ = this;
  registration.directory_ = directory;
  return registration;
}

std::vector<TemporarySweeper::Registration> TemporarySweeper::follow(std::string_view from,
                                                                     std::string_view to) {
  std::vector<std::string> followed;
  {
    const Lock lock(mutex_);
    for (auto entry = directories_.lower_bound(std::string(from));
         entry != directories_.end() && entry->first.starts_with(from); ++entry) {
      if (is_within(entry->first, from) && (entry->second.marked || entry->second.registrations > 0)) {
        followed.push_back(std::string(to) + entry->first.substr(from.size()));
      }
    }
  }
  std::vector<Registration> registrations;
  registrations.reserve(followed.size());
  for (const std::string& directory : followed) registrations.push_back(register_in(directory));
  return registrations;
}

void TemporarySweeper::sweep(const Directory& root, Duration lifetime, const std::atomic<bool>& cancelled) {
  std::vector<std::string> marked;
  {
    const Lock lock(mutex_);
    rewrite();
    for (const auto& [directory, use] : directories_) {
      if (use.marked) marked.push_back(directory);
    }
  }
  for (const std::string& directory : marked) {
    if (cancelled) return;
    // The registration keeps it on record while its mark is off, and a mark set meanwhile is not lost.
    Registration held = register_in(directory);
    {
      const Lock lock(mutex_);
      directories_[directory].marked = false;
    }
    if (!sweep_directory(root, directory, lifetime, cancelled).value_or(true)) held.withdraw();
  }
}

TemporarySweeper::Use& TemporarySweeper::record(const std::string& directory) {
  if (const auto known = directories_.find(directory); known != directories_.end()) return known->second;
  if (directories_.size() >= rewrite_at_) rewrite();
  const std::string_view entry(directory.c_str(), directory.size() + 1);
  if (file_) complain(write_at(file_.get(), bytes_of(entry), file_bytes_));
  file_bytes_ += entry.size();
  return directories_[directory];
}

void TemporarySweeper::rewrite() {
  size_t marked = 0;
  std::erase_if(directories_, [&](const auto& entry) {
    if (entry.second.registrations > 0) return false;
    if (entry.second.marked) ++marked;
    return !entry.second.marked || marked > kMaxMarked;
  });
  if (marked > kMaxMarked) {
    log::warning("too many directories hold temporaries; {} of them will not be swept", marked - kMaxMarked);
  }
  rewrite_at_ = directories_.size() + kSlack;
  std::string content(kHead);
  for (const auto& [directory, use] : directories_) content.append(directory).push_back('\0');
  complain(replace_file(content));
}

Result<> TemporarySweeper::replace_file(std::string_view content) {
  const std::string next = path_ + ".new";
  Fd file = TRY(open_path(next, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600));
  TRY(write_at(file.get(), bytes_of(content), 0));
  if (::rename(next.c_str(), path_.c_str()) != 0) return fail_errno("cannot replace it");
  file_ = std::move(file);
  file_bytes_ = content.size();
  return {};
}

void TemporarySweeper::complain(const Result<>& written) {
  if (written || std::exchange(complained_, true)) return;
  log::warning("cannot write {}, so temporaries left by a crash may not be swept: {}", printable(path_),
               written.error().message);
}

}  // namespace penstock::receive
