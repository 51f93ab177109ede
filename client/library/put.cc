// The walk of a put. Directories and symbolic links are made through the mount, as any program would make
// them; regular files go to the daemon as descriptors.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/control.pb.h"
#include "library/mounts.h"
#include "library/put_plan.h"
#include "library/put_stream.h"

namespace penstock::client {
namespace {

/// An object of the source, reached through its open directory so that no link on the way can be swapped.
struct Entry {
  int directory = AT_FDCWD;
  std::string name;
  std::string path;  ///< For messages and removal.
};

Result<std::vector<std::string>> names_in(const Fd& directory, const std::string& path) {
  std::vector<std::string> names;
  const Result<> listed = list_directory(directory.get(), [&](const std::string& name) {
    names.push_back(name);
    return true;
  });
  if (!listed) return fail(listed.error().code, "{}: {}", printable(path), listed.error().message);
  std::ranges::sort(names);
  return names;
}

class Put {
 public:
  Put(const std::string& socket, const PutOptions& options, Deadline deadline, std::vector<Mount> mounts)
      : socket_(socket),
        options_(options),
        deadline_(deadline),
        mounts_(std::move(mounts)),
        stream_(socket, options, deadline_) {}

  BatchResult run(const std::vector<PutItem>& items) {
    if (options_.measure_first) {
      for (const PutItem& item : items) measure({AT_FDCWD, item.source, item.source});
    }
    std::vector<std::string> trees;
    for (const PutItem& item : items) {
      const size_t before = made_.size();
      visit({AT_FDCWD, item.source, item.source}, item.target);
      if (made_.size() > before) trees.push_back(item.target);
    }
    stream_.finish();
    if (!stream_.result().timed_out && !trees.empty()) finish_trees(trees);
    return stream_.result();
  }

 private:
  struct Directory {
    std::string target;
    struct stat status{};
  };

  /// As with cp, only a put without -r follows links.
  bool follows_links() const { return !options_.recursive && !options_.remove_source; }

  Result<struct stat> examine(const Entry& entry) const {
    struct stat status{};
    if (::fstatat(entry.directory, entry.name.c_str(), &status, follows_links() ? 0 : AT_SYMLINK_NOFOLLOW) !=
        0) {
      return fail_errno("cannot put {}", printable(entry.path));
    }
    if (std::ranges::any_of(mounts_, [&](const Mount& mount) { return mount.device == status.st_dev; })) {
      return fail(EXDEV, "cannot put {}: it is in a mount already. Use cp or mv.", printable(entry.path));
    }
    return status;
  }

  Result<> for_each_child(const Entry& entry, const std::function<void(const Entry&)>& take) {
    const Result<Fd> directory = open_at(entry.directory, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!directory) return unreadable(entry, directory.error());
    for (const std::string& name : TRY(names_in(*directory, entry.path))) {
      if (stream_.result().timed_out) break;
      take({directory->get(), name, join_path(entry.path, name)});
    }
    return {};
  }

  static Failure unreadable(const Entry& entry, const penstock::Error& error) {
    return fail(error.code, "cannot read {}: {}", printable(entry.path), errno_text(error.code));
  }

  /// Errors are left for visit() to report.
  void measure(const Entry& entry) {
    const Result<struct stat> status = examine(entry);
    if (status && S_ISREG(status->st_mode)) stream_.expect(1, status->st_size);
    if (status && S_ISDIR(status->st_mode) && options_.recursive) {
      std::ignore = for_each_child(entry, [this](const Entry& child) { measure(child); });
    }
  }

  void visit(const Entry& entry, const std::string& target) {
    if (stream_.result().timed_out) return;
    if (const Result<> done = put(entry, target); !done) stream_.report_failure(done.error().message);
  }

  Result<> put(const Entry& entry, const std::string& target) {
    const struct stat status = TRY(examine(entry));
    const std::string name = printable(entry.path);
    if (target.size() > kMaxPathBytes)
      return fail(ENAMETOOLONG, "cannot put {}: its new path is too long", name);
    TRY(check_not_withheld(target, mounts_));
    if (S_ISREG(status.st_mode)) return put_file(entry, target);
    if (S_ISDIR(status.st_mode)) {
      if (!options_.recursive) return fail(EISDIR, "cannot put {}: it is a directory. Add -r.", name);
      return put_directory(entry, status, target);
    }
    if (!S_ISLNK(status.st_mode))
      return fail(EINVAL, "cannot put {}: devices, FIFOs and sockets are not sent", name);
    if (options_.recursive) return put_symlink(entry, status, target);
    return fail(ELOOP, "cannot move {}: it is a symbolic link. Name its target, or add -r to move the link.",
                name);
  }

  Result<> put_file(const Entry& entry, const std::string& target) {
    // O_NONBLOCK in case it has just become a FIFO. The daemon's reads must block again.
    Result<Fd> data =
        open_at(entry.directory, entry.name, O_RDONLY | O_NONBLOCK | (follows_links() ? 0 : O_NOFOLLOW));
    if (!data) return unreadable(entry, data.error());
    Source source{.path = entry.path};
    if (::fcntl(data->get(), F_SETFL, 0) != 0 || ::fstat(data->get(), &source.status) != 0) {
      return fail_errno("cannot read {}", printable(entry.path));
    }
    stream_.add(std::move(source), std::move(*data), target);
    return {};
  }

  Result<> put_directory(const Entry& entry, const struct stat& status, const std::string& target) {
    // It gets its true permissions last, since they may not let us in.
    const bool created = ::mkdir(target.c_str(), (status.st_mode & 0777) | S_IRWXU) == 0;
    if (!created && errno != EEXIST) return fail_errno("cannot create {}", printable(target));
    struct stat existing{};
    if (!created && (::lstat(target.c_str(), &existing) != 0 || !S_ISDIR(existing.st_mode))) {
      return fail(ENOTDIR, "cannot put {}: {} is not a directory", printable(entry.path), printable(target));
    }
    made_.insert(target);
    const bool is_root =
        std::ranges::any_of(mounts_, [&](const Mount& mount) { return mount.path == target; });
    if (created || (!is_root && existing.st_uid == ::geteuid())) directories_.push_back({target, status});
    return for_each_child(entry, [&](const Entry& child) { visit(child, join_path(target, child.name)); });
  }

  Result<> put_symlink(const Entry& entry, const struct stat& status, const std::string& target) {
    // Not on the stack, where each level of a deep tree would have a copy.
    std::vector<char> text(PATH_MAX + 1);
    if (::readlinkat(entry.directory, entry.name.c_str(), text.data(), PATH_MAX) < 0) {
      return fail_errno("cannot read {}", printable(entry.path));
    }
    const auto make = [&] { return ::symlink(text.data(), target.c_str()) == 0; };
    const std::array times = {status.st_atim, status.st_mtim};
    if (!(make() || (errno == EEXIST && ::unlink(target.c_str()) == 0 && make())) ||
        ::utimensat(AT_FDCWD, target.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0) {
      return fail_errno("cannot create {}", printable(target));
    }
    made_.insert(target);
    if (options_.remove_source) symlinks_.push_back({entry.path, status});
    return {};
  }

  static Result<> copy_attributes(const Directory& directory) {
    const std::array times = {directory.status.st_atim, directory.status.st_mtim};
    if (::utimensat(AT_FDCWD, directory.target.c_str(), times.data(), 0) != 0 ||
        ::chmod(directory.target.c_str(), directory.status.st_mode & 07777) != 0) {
      return fail_errno("cannot set the attributes of {}", printable(directory.target));
    }
    return {};
  }

  /// Whether the trouble is with something that this put made, or with a directory above it. A held file
  /// that merely lies in the same tree is not. What lies in none of the trees has been moved out of one.
  bool concerns_us(const File& failure, const std::vector<std::string>& trees) const {
    if (std::ranges::none_of(trees, [&](const std::string& tree) { return is_within(failure.path, tree); }))
      return true;
    return made_.contains(failure.path);
  }

  void finish_trees(const std::vector<std::string>& trees) {
    for (auto directory = directories_.rbegin(); directory != directories_.rend(); ++directory) {
      if (const Result<> set = copy_attributes(*directory); !set) stream_.report_failure(set.error().message);
    }
    BatchResult& result = stream_.result();
    const WaitResult waited =
        wait_for(socket_, protocol::Request::WAIT, trees, deadline_, [&](Progress progress) {
          progress.done_bytes = result.bytes;
          if (options_.on_progress) options_.on_progress(progress);
        });
    result.timed_out = waited.timed_out;
    result.progress = waited.progress;

    const uint64_t failures_before = result.failure_count;
    for (const File& failure : waited.failures) {
      if (concerns_us(failure, trees)) stream_.report_failure(printable(failure.path) + ": " + failure.cause);
    }
    if (waited.failure_count > waited.failures.size()) {
      stream_.report_failure(fmt::format(
          "{} names at the destination are blocked, held or lost. See `penstock ls`.", waited.failure_count));
    }
    if (waited.timed_out || result.failure_count > failures_before) return;
    for (const Source& link : symlinks_) stream_.remove(link);
  }

  const std::string& socket_;
  const PutOptions& options_;
  const Deadline deadline_;
  const std::vector<Mount> mounts_;
  PutStream stream_;
  std::set<std::string> made_;          ///< The targets of directories and symbolic links.
  std::vector<Directory> directories_;  ///< Parents first.
  std::vector<Source> symlinks_;        ///< To be removed.
};

}  // namespace

BatchResult Client::put(const std::vector<std::string>& sources, const std::string& destination,
                        const PutOptions& options) const {
  const Deadline deadline = deadline_of(options);
  std::vector<std::string> paths = sources;
  paths.push_back(destination);
  Progress progress;
  std::optional<std::vector<Mount>> mounts =
      await_mounts(socket_, paths, OnStall::fail, deadline, progress, options.on_progress);
  if (!mounts) return {.timed_out = true, .progress = std::move(progress)};
  const std::vector<PutItem> items = or_throw(plan_put(sources, destination, options.parents, *mounts));
  return Put(socket_, options, deadline, std::move(*mounts)).run(items);
}

}  // namespace penstock::client
