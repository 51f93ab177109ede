#include "library/put_sources.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <tuple>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::client {
namespace {

Failure unreadable(const std::string& path, const penstock::Error& error) {
  return fail(error.code, "cannot read {}: {}", printable(path), errno_text(error.code));
}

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

/// A marker that has been written again may speak of files that the walk has not seen.
bool is_same(const struct stat& now, const struct stat& then) {
  return now.st_dev == then.st_dev && now.st_ino == then.st_ino &&
         (now.st_mode & S_IFMT) == (then.st_mode & S_IFMT) &&
         (S_ISDIR(now.st_mode) || to_ns(now.st_mtim) == to_ns(then.st_mtim));
}

}  // namespace

void Tally::add(Tally more) {
  files += more.files;
  bytes += more.bytes;
}

void Tally::subtract(Tally part) {
  files -= std::min(files, part.files);
  bytes -= std::min(bytes, part.bytes);
}

Result<struct stat> PutSources::examine(const Entry& entry) const {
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

Result<Fd> PutSources::open_file(const Entry& entry) const {
  // O_NONBLOCK in case it has just become a FIFO. The daemon's reads must block again.
  Result<Fd> data =
      open_at(entry.directory, entry.name, O_RDONLY | O_NONBLOCK | (follows_links() ? 0 : O_NOFOLLOW));
  if (!data) return unreadable(entry.path, data.error());
  if (::fcntl(data->get(), F_SETFL, 0) != 0) return fail_errno("cannot read {}", printable(entry.path));
  return data;
}

Result<std::string> PutSources::read_link(const Entry& entry) {
  // Not on the stack, where each level of a deep tree could have a copy.
  std::vector<char> text(PATH_MAX);
  const ssize_t length = ::readlinkat(entry.directory, entry.name.c_str(), text.data(), text.size());
  if (length < 0) return fail_errno("cannot read {}", printable(entry.path));
  return std::string(text.data(), length);
}

Result<> PutSources::for_each_child(const Entry& entry, const std::function<bool(const Entry&)>& take) {
  const Result<Fd> directory = open_at(entry.directory, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!directory) return unreadable(entry.path, directory.error());
  for (const std::string& name : TRY(names_in(*directory, entry.path))) {
    if (!take({directory->get(), name, join_path(entry.path, name)})) break;
  }
  return {};
}

Tally PutSources::measure(const Entry& entry) const {
  const Result<struct stat> status = examine(entry);
  if (status && S_ISREG(status->st_mode)) return {1, static_cast<uint64_t>(status->st_size)};
  Tally tally;
  if (status && S_ISDIR(status->st_mode) && options_.recursive) {
    std::ignore = for_each_child(entry, [&](const Entry& child) {
      tally.add(measure(child));
      return true;
    });
  }
  return tally;
}

Result<Bookmark> PutSources::bookmark(const Entry& entry) {
  if (entry.directory == AT_FDCWD) return Bookmark{.name = entry.name, .is_argument = true};
  struct stat directory{};
  if (::fstat(entry.directory, &directory) != 0) return fail_errno("cannot read {}", printable(entry.path));
  return Bookmark{
      .name = entry.name, .directory_device = directory.st_dev, .directory_inode = directory.st_ino};
}

Result<> PutSources::return_to(const Bookmark& bookmark, const std::string& path, const struct stat& then,
                               const std::function<Result<>(const Entry&)>& take) const {
  const auto changed = [&] {
    return fail(ESTALE,
                "{} has changed since the files before it were read, so it is not sent. Put it again.",
                printable(path));
  };
  Entry entry{.name = bookmark.name, .path = path};
  Result<Fd> directory;
  if (!bookmark.is_argument) {
    directory = open_path(path.substr(0, path.size() - bookmark.name.size()), O_PATH | O_DIRECTORY);
    if (!directory) return unreadable(path, directory.error());
    entry.directory = directory->get();
    if (TRY(PutSources::bookmark(entry)) != bookmark) return changed();
  }
  if (!is_same(TRY(examine(entry)), then)) return changed();
  return take(entry);
}

}  // namespace penstock::client
