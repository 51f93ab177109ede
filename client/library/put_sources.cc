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

/// A marker that has been written again may speak of files that the walk has not seen.
bool is_same(const struct stat& now, const struct stat& then) {
  return now.st_dev == then.st_dev && now.st_ino == then.st_ino &&
         (now.st_mode & S_IFMT) == (then.st_mode & S_IFMT) &&
         (S_ISDIR(now.st_mode) || to_ns(now.st_mtim) == to_ns(then.st_mtim));
}

}  // namespace

Selection& Selection::at(std::string_view path) {
  Selection* selection = this;
  while (!path.empty()) {
    const std::string_view name = pop_component(path);
    if (!name.empty() && name != ".") selection = &selection->children[std::string(name)];
  }
  return *selection;
}

bool is_untouched(const struct stat& now, const struct stat& then) {
  return is_same(now, then) &&
         (S_ISDIR(now.st_mode) || (now.st_size == then.st_size && to_ns(now.st_ctim) == to_ns(then.st_ctim)));
}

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
  if (::fstatat(entry.directory, entry.name.c_str(), &status, follows_links_ ? 0 : AT_SYMLINK_NOFOLLOW) !=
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
      open_at(entry.directory, entry.name, O_RDONLY | O_NONBLOCK | (follows_links_ ? 0 : O_NOFOLLOW));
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

Result<Fd> PutSources::open_directory(const Entry& entry) {
  Result<Fd> directory = open_at(entry.directory, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!directory) return unreadable(entry.path, directory.error());
  return directory;
}

Result<std::vector<std::string>> PutSources::names_in(const Fd& directory, const std::string& path) {
  std::vector<std::string> names;
  const Result<> listed = list_directory(directory.get(), [&](const std::string& name) {
    names.push_back(name);
    return true;
  });
  if (!listed) return fail(listed.error().code, "{}: {}", printable(path), listed.error().message);
  std::ranges::sort(names);
  return names;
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

Tally tally_of(const Source& source) {
  return S_ISREG(source.status.st_mode) ? Tally{1, static_cast<uint64_t>(source.status.st_size)} : Tally();
}

Stamp stamp_of(const Source& source, std::string target, std::string link_text) {
  return {std::move(target), source.status.st_mode, static_cast<uint64_t>(source.status.st_size),
          to_ns(source.status.st_mtim), std::move(link_text)};
}

}  // namespace penstock::client
