// The course of a get: a walk through the mount, whose regular files a few threads fetch side by side.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "base/mutex.h"
#include "base/path.h"
#include "base/text.h"
#include "common/control/paths.h"
#include "library/copy_plan.h"
#include "library/gateway.h"
#include "library/get_file.h"
#include "library/get_sources.h"
#include "library/mounts.h"

namespace penstock::client {
namespace {

constexpr size_t kGetters = 4;
constexpr size_t kMostFilesOut = 64;
constexpr Duration kProgressInterval = std::chrono::milliseconds(200);

Result<> make_link(const std::string& text, const std::string& target, const struct stat& status) {
  const std::string temporary = fmt::format("{}/.penstock-link-{}", parent_of(target), ::syscall(SYS_gettid));
  ::unlink(temporary.c_str());
  if (::symlink(text.c_str(), temporary.c_str()) != 0)
    return fail_errno("cannot create {}", printable(target));
  Result<> made = copy_times(status, temporary, AT_SYMLINK_NOFOLLOW);
  if (made && ::rename(temporary.c_str(), target.c_str()) != 0)
    made = fail_errno("cannot create {}", printable(target));
  if (!made) ::unlink(temporary.c_str());
  return made ? sync_directory(std::string(parent_of(target)) + '/') : made;
}

class Get {
 public:
  Get(const Gateway& gateway, GetSources& sources, const FullGetOptions& options)
      : gateway_(gateway), sources_(sources), options_(options) {}
  Get(const Get&) = delete;
  Get& operator=(const Get&) = delete;
  ~Get() { is_ending_ = true; }

  BatchResult run(const std::vector<CopyItem>& items) {
    if (options_.measure_first) {
      for (const CopyItem& item : items) measure(item.source, sources_.examine(item.source));
    }
    Announcements later;
    for (const CopyItem& item : items)
      visit({item.source, item.target}, sources_.examine(item.source), later);
    announce(later, 0);
    await_files(0);
    result_.progress = progress();
    return result_;
  }

 private:
  struct Item {
    std::string source;
    std::string target;
    struct stat status{};
  };
  /// What comes after the data beside it.
  struct Announcements {
    std::vector<Item> links;
    std::vector<Item> markers;
  };
  struct Ended {
    Item item;
    Result<File> file;
  };

  bool has_time() {
    result_.timed_out |= protocol::has_passed(gateway_.deadline);
    return !result_.timed_out;
  }

  void measure(const std::string& source, const Result<struct stat>& status) {
    if (status && S_ISREG(status->st_mode)) expect(*status);
    if (!status || !S_ISDIR(status->st_mode) || !options_.recursive) return;
    std::ignore =
        sources_.for_each_child(source, [&](const std::string& name, const Result<struct stat>& child) {
          measure(join_path(source, name), child);
          return has_time();
        });
  }

  void expect(const struct stat& file) {
    ++expected_files_;
    expected_bytes_ += file.st_size;
  }

  void visit(Item item, const Result<struct stat>& status, Announcements& later) {
    if (status) item.status = *status;
    if (!status) {
      if (status.error().code != ETIMEDOUT || has_time()) report_failure(item, status.error().message);
    } else if (is_marker(gateway_.mounts, item.source)) {
      later.markers.push_back(std::move(item));
    } else if (S_ISLNK(item.status.st_mode)) {
      later.links.push_back(std::move(item));
    } else {
      copy(item);
    }
  }

  /// `failures_before` is their count from when the walk entered the directory.
  void announce(const Announcements& later, uint64_t failures_before) {
    for (const std::vector<Item>* const items : {&later.links, &later.markers}) {
      if (!items->empty()) await_files(0);
      const bool is_whole = result_.failure_count == failures_before;
      for (const Item& item : *items) {
        if (is_whole || items == &later.links) {
          copy(item);
        } else {
          report_failure(
              item, "it is a marker, and would announce what has failed. Cure that, and run the get again.");
        }
      }
    }
  }

  void copy(const Item& item) {
    if (!has_time()) return;
    const mode_t mode = item.status.st_mode;
    Result<> done;
    if (S_ISREG(mode)) {
      start(item);
    } else if (S_ISLNK(mode)) {
      const Result<std::string> text = sources_.read_link(item.source);
      done = text ? make_link(*text, item.target, item.status) : fail(text.error());
    } else if (!S_ISDIR(mode)) {
      done = fail(EINVAL, "devices, FIFOs and sockets are not copied");
    } else {
      done = options_.recursive ? copy_directory(item) : fail(EISDIR, "it is a directory. Add -r.");
    }
    if (!done && (done.error().code != ETIMEDOUT || has_time())) report_failure(item, done.error().message);
  }

  Result<> copy_directory(const Item& item) {
    const char* const target = item.target.c_str();
    const mode_t mode = item.status.st_mode & (ACCESSPERMS | S_ISVTX);
    // It gets its true permissions last, since they may not let us in.
    const bool is_new = ::mkdir(target, mode | S_IRWXU) == 0;
    if (!is_new && errno != EEXIST) return fail_errno("cannot create {}", printable(item.target));
    struct stat there{};
    if (::lstat(target, &there) != 0 || !S_ISDIR(there.st_mode))
      return fail(ENOTDIR, "{} is not a directory", printable(item.target));
    const bool is_own = is_new || there.st_uid == ::geteuid();
    if (is_own && (there.st_mode & S_IRWXU) != S_IRWXU) ::chmod(target, there.st_mode | S_IRWXU);
    if (is_new) TRY(sync_directory(std::string(parent_of(item.target)) + '/'));

    await_files(0);
    const uint64_t failures_before = result_.failure_count;
    Announcements later;
    TRY(sources_.for_each_child(item.source, [&](const std::string& name, const Result<struct stat>& child) {
      visit({join_path(item.source, name), join_path(item.target, name)}, child, later);
      return has_time();
    }));
    announce(later, failures_before);
    await_files(0);
    if (!is_own || !has_time()) return {};
    if (::chmod(target, mode | (there.st_mode & S_ISGID)) != 0)
      return fail_errno("cannot set the mode of {}", printable(item.target));
    return copy_times(item.status, item.target, AT_SYMLINK_NOFOLLOW);
  }

  void start(const Item& item) {
    await_files(kMostFilesOut - 1);
    if (!options_.measure_first) expect(item.status);
    ++files_out_;
    threads_.submit([this, item] {
      Lock lock(mutex_);
      std::list<FileGetter> own;
      if (idle_getters_.empty()) idle_getters_.emplace_back(gateway_.socket, listener_);
      own.splice(own.end(), idle_getters_, idle_getters_.begin());
      lock.unlock();
      Result<File> file = listener_.is_wanted() ? own.front().get(item.source, item.target)
                                                : fail(ECANCELED, "it was not begun");
      lock.lock();
      idle_getters_.splice(idle_getters_.begin(), own);
      ended_.push_back({item, std::move(file)});
      has_ended_.notify_one();
    });
  }

  /// Reports what ends, until no more than `most` are left.
  void await_files(size_t most) {
    do {
      Lock lock(mutex_);
      if (files_out_ > most && ended_.empty()) has_ended_.wait_until(mutex_, next_report_);
      const std::vector<Ended> ended = std::exchange(ended_, {});
      lock.unlock();
      for (const Ended& one : ended) take(one);
      if (!protocol::has_passed(next_report_)) continue;
      next_report_ = protocol::after(kProgressInterval);
      if (options_.on_progress) options_.on_progress(progress());
    } while (files_out_ > most);
  }

  void take(const Ended& ended) {
    --files_out_;
    if (ended.file) {
      ++result_.files;
      result_.bytes += ended.file->size_bytes;
      tell_receipt(options_, options_, {*ended.file, ended.item.source});
    } else if (ended.file.error().code == protocol::kGone) {
      throw_error(ended.file.error());
    } else if (ended.file.error().code != ECANCELED || has_time()) {
      report_failure(ended.item, ended.file.error().message);
    }
  }

  void report_failure(const Item& item, const std::string& cause) {
    ++result_.failure_count;
    tell_failure(options_, options_, item.source,
                 fmt::format("cannot get {}: {}", printable(item.source), cause));
  }

  Progress progress() {
    const uint64_t done_bytes = done_bytes_;
    const Lock lock(mutex_);
    return {expected_files_ - std::min(expected_files_, result_.files),
            expected_bytes_ - std::min(expected_bytes_, done_bytes), done_bytes, obstacles_};
  }

  const Gateway& gateway_;
  GetSources& sources_;
  const FullGetOptions& options_;
  BatchResult result_;
  uint64_t expected_files_ = 0;
  uint64_t expected_bytes_ = 0;
  size_t files_out_ = 0;
  Instant next_report_;

  std::atomic<uint64_t> done_bytes_ = 0;
  std::atomic<bool> is_ending_ = false;
  const FileGetter::Listener listener_{
      .on_done_bytes = [this](uint64_t bytes) { done_bytes_ += bytes; },
      .on_obstacles =
          [this](std::vector<std::string> obstacles) {
            const Lock lock(mutex_);
            obstacles_ = std::move(obstacles);
          },
      .is_wanted = [this] { return !is_ending_ && !protocol::has_passed(gateway_.deadline); }};
  Mutex mutex_;
  Condition has_ended_;
  std::vector<Ended> ended_ GUARDED_BY(mutex_);
  std::vector<std::string> obstacles_ GUARDED_BY(mutex_);
  std::list<FileGetter> idle_getters_ GUARDED_BY(mutex_);
  ThreadPool threads_{"get", kGetters};
};

/// With canonical sources. As for `cp`, a symbolic link in a mount that is named stands for its target unless
/// `recursive`.
Result<std::vector<CopyItem>> plan_get(const Gateway& gateway, GetSources& tree,
                                       const std::vector<std::string>& sources,
                                       const std::string& destination, const GetOptions& options) {
  const auto in_mount = [&](const std::string& path) { return is_in_mount(gateway.mounts, path); };
  const auto resolve = [&](const std::string& given) -> Result<std::string> {
    std::string source = TRY(options.recursive && !gateway.is_direct() ? protocol::resolve(given, in_mount)
                                                                       : gateway.resolve(given));
    if (in_mount(source)) return source;
    return fail(ENOENT, "{} is not in a mount of this daemon. `penstock status` lists the mounts.",
                printable(given));
  };
  if (sources.empty()) return fail(EINVAL, "there is nothing to get");
  const std::string place = TRY(protocol::resolve_fully(destination));
  const Result<struct stat> first = tree.examine(TRY(resolve(sources.front())));
  CopyPlan plan = TRY(plan_copy(sources, first && S_ISDIR(first->st_mode),
                                {destination, place, require_directory(place).has_value(), options.parents}));
  for (CopyItem& item : plan.items) {
    item.source = TRY(resolve(item.source));
    if (in_mount(item.target)) return fail(EXDEV, "{} is in a mount too. Use cp.", printable(item.target));
  }
  if (options.parents) TRY(make_directories(plan.directory, 0777));
  TRY(require_directory(plan.directory));
  return std::move(plan.items);
}

}  // namespace

BatchResult Client::get(const std::vector<std::string>& sources, const std::string& destination,
                        const GetOptions& options) const {
  return get_with(sources, destination, {options});
}

BatchResult Client::get_with(const std::vector<std::string>& sources, const std::string& destination,
                             const FullGetOptions& options) const {
  Progress progress;
  const std::optional<Gateway> gateway =
      Gateway::open({socket_, sources, {destination}, options, deadline_of(options), options}, progress);
  if (!gateway) return {.timed_out = true, .progress = std::move(progress)};
  const std::unique_ptr<GetSources> tree = GetSources::through(*gateway);
  return Get(*gateway, *tree, options)
      .run(or_throw(plan_get(*gateway, *tree, sources, destination, options)));
}

}  // namespace penstock::client
