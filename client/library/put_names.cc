#include "library/put_names.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "common/control/control.pb.h"

namespace penstock::client {
namespace {

Result<> copy_times(const Source& source, int flags) {
  const std::array times = {source.status.st_atim, source.status.st_mtim};
  if (::utimensat(AT_FDCWD, source.target.c_str(), times.data(), flags) != 0) {
    return fail_errno("cannot set the times of {}", printable(source.target));
  }
  return {};
}

Result<> copy_attributes(const Source& directory) {
  TRY(copy_times(directory, 0));
  if (::chmod(directory.target.c_str(), directory.status.st_mode & 07777) != 0) {
    return fail_errno("cannot set the mode of {}", printable(directory.target));
  }
  return {};
}

}  // namespace

Result<> PutNames::make_directory(const Source& source) {
  const std::string& target = source.target;
  // It gets its true permissions last, since they may not let us in.
  const bool created = ::mkdir(target.c_str(), (source.status.st_mode & 0777) | S_IRWXU) == 0;
  if (!created && errno != EEXIST) return fail_errno("cannot create {}", printable(target));
  struct stat existing{};
  if (!created && (::lstat(target.c_str(), &existing) != 0 || !S_ISDIR(existing.st_mode))) {
    return fail(ENOTDIR, "cannot put {}: {} is not a directory", printable(source.path), printable(target));
  }
  made_.insert(target);
  has_unconfirmed_ = true;
  const bool is_root = std::ranges::any_of(mounts_, [&](const Mount& mount) { return mount.path == target; });
  if (created || (!is_root && existing.st_uid == ::geteuid())) directories_.push_back(source);
  return {};
}

Result<> PutNames::make_link(const Source& source, const std::string& text) {
  const std::string& target = source.target;
  const auto make = [&] { return ::symlink(text.c_str(), target.c_str()) == 0; };
  if (!make() && (errno != EEXIST || ::unlink(target.c_str()) != 0 || !make())) {
    return fail_errno("cannot create {}", printable(target));
  }
  TRY(copy_times(source, AT_SYMLINK_NOFOLLOW));
  made_.insert(target);
  has_unconfirmed_ = true;
  links_.push_back(source);
  return {};
}

void PutNames::complete_below(const std::set<std::string, std::less<>>& directories) {
  set_attributes([&](const Source& directory) {
    std::string_view above = parent_of(directory.target);
    while (!above.empty() && !directories.contains(above)) above = parent_of(above);
    return !above.empty();
  });
  await_delivery();
}

void PutNames::complete() {
  set_attributes([](const Source&) { return true; });
  await_delivery();
}

void PutNames::remove_link_sources() {
  if (stream_.result().timed_out || !reported_.empty() || has_unnamed_failures_) return;
  for (const Source& link : links_) stream_.remove(link);
}

void PutNames::set_attributes(const std::function<bool(const Source&)>& is_due) {
  for (auto directory = directories_.rbegin(); directory != directories_.rend(); ++directory) {
    if (!is_due(*directory)) continue;
    has_unconfirmed_ = true;
    const Result<> set = copy_attributes(*directory);
    if (!set) stream_.report_failure(directory->target, set.error().message);
  }
  std::erase_if(directories_, is_due);
}

void PutNames::await_delivery() {
  if (!std::exchange(has_unconfirmed_, false)) return;
  std::vector<std::string> trees;
  for (const CopyItem& item : items_) {
    if (made_.contains(item.target)) trees.push_back(item.target);
  }
  const WaitResult waited = wait_for(socket_, protocol::Request::WAIT, trees, deadline_,
                                     [&](const Progress& progress) { stream_.report_wait(progress); });
  stream_.end_wait(waited);
  take_failures(waited, trees);
}

/// A held file that merely lies in the same tree is no failure of this put. What lies in none of the trees
/// has been moved out of one, and so, like a failure that is not named, may be missing from any.
void PutNames::take_failures(const WaitResult& waited, const std::vector<std::string>& trees) {
  bool is_anywhere = false;
  for (const File& failure : waited.failures) {
    const bool is_moved =
        std::ranges::none_of(trees, [&](const std::string& tree) { return is_within(failure.path, tree); });
    if ((!is_moved && !made_.contains(failure.path)) || !reported_.insert(failure.path).second) continue;
    stream_.report_failure(failure.path, printable(failure.path) + ": " + failure.cause);
    is_anywhere |= is_moved;
  }
  if (waited.failure_count > waited.failures.size() && !std::exchange(has_unnamed_failures_, true)) {
    stream_.report_failure(
        trees.front(),
        fmt::format("{} names at the destination are blocked, held or lost. See `penstock ls`.",
                    waited.failure_count));
    is_anywhere = true;
  }
  if (!is_anywhere) return;
  for (const std::string& tree : trees) stream_.failed().add(tree);
}

}  // namespace penstock::client
