#include "library/source_remover.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <thread>

#include "base/file_hasher.h"
#include "base/path.h"
#include "base/text.h"
#include "library/writers.h"

namespace penstock::client {
namespace {

constexpr std::string_view kHiddenSuffix = ".penstock-sent";
/// By then a program that had found the file under its name has opened it.
constexpr Duration kTimeHidden = std::chrono::milliseconds(100);

/// Checks all but the ctime of what is at `path`, and returns that.
Result<int64_t> check_unchanged(const Source& source, const std::string& path) {
  const struct stat& then = source.status;
  const std::string name = printable(source.path);
  const Writers writers = S_ISREG(then.st_mode) ? writers_of(path) : Writers::none;
  if (writers == Writers::some)
    return fail(ETXTBSY, "{} is still open for writing, so it is kept. Put it again when it is closed.",
                name);
  if (writers == Writers::forbidden && source.finished() != nullptr) {
    return fail(EACCES,
                "{} is delivered, but is kept: only its owner can tell that nobody is writing to it. Run the "
                "watch as that user, or with CAP_LEASE.",
                name);
  }
  struct stat now{};
  if (::lstat(path.c_str(), &now) != 0) return fail_errno("{} is delivered, but cannot be removed", name);
  const int64_t ctime_ns = to_ns(std::exchange(now.st_ctim, then.st_ctim));
  if (is_untouched(now, then)) return ctime_ns;
  if (now.st_ino != then.st_ino && now.st_size == then.st_size && to_ns(now.st_mtim) == to_ns(then.st_mtim))
    return fail(ESTALE, "{} has been replaced by its like, so it is kept. Is it its own destination?", name);
  return fail(ESTALE, "{} has changed since it was read, so it is kept. Put it again.", name);
}

Result<> unlink_source(const Source& source, const std::string& path) {
  if (::unlink(path.c_str()) == 0) return {};
  return fail_errno("{} is delivered, but cannot be removed", printable(source.path));
}

bool rename_to_free_name(const std::string& from, const std::string& to) {
  return ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0;
}

}  // namespace

SourceRemover::~SourceRemover() {
  for (const Hidden& file : hidden_) rename_to_free_name(file.path, file.source.path);
}

std::optional<std::string_view> SourceRemover::former_name(std::string_view name) {
  if (!name.starts_with('.') || !name.ends_with(kHiddenSuffix) || name.size() <= kHiddenSuffix.size() + 1)
    return std::nullopt;
  const std::string_view former = name.substr(1, name.size() - kHiddenSuffix.size() - 1);
  return former == "." || former == ".." ? std::nullopt : std::optional(former);
}

void SourceRemover::remove(Source source, std::optional<std::string> unproven_receipt) {
  Delivered file{std::move(source), std::move(unproven_receipt)};
  if (S_ISREG(file.source.status.st_mode) && file.source.status.st_nlink > 1) {
    hard_links_.push_back(std::move(file));
  } else {
    attempt(file);
  }
}

void SourceRemover::attempt(const Delivered& file) {
  if (const Result<> removed = remove_if_unchanged(file); !removed)
    tally_.report_failure(file.source, removed.error().message);
}

void SourceRemover::advance() {
  while (!hidden_.empty() && protocol::has_passed(hidden_.front().due)) {
    const Hidden file = std::move(hidden_.front());
    hidden_.pop_front();
    if (const Result<> removed = remove_or_restore(file); !removed)
      tally_.report_failure(file.source, removed.error().message);
  }
}

void SourceRemover::finish() {
  for (const Delivered& file : std::exchange(hard_links_, {})) attempt(file);
  if (!hidden_.empty()) std::this_thread::sleep_until(hidden_.back().due);
  advance();
}

/// The daemon skips what the file system calls a hole. That can be wrong for a moment, block count and all,
/// so nothing that this process sees afterwards rules it out. Only reading every byte does.
Result<> SourceRemover::compare_with_receipt(const Delivered& file) {
  const Source& source = file.source;
  const std::string name = printable(source.path);
  const auto unread = [&](const penstock::Error& cause) {
    return fail(cause.code, "{} is delivered, but is kept because it cannot be read again: {}", name,
                cause.message);
  };
  const Result<Fd> data = open_path(source.path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  if (!data) return unread(data.error());
  const std::array whole = {Extent{0, static_cast<uint64_t>(source.status.st_size)}};
  const Result<Checksum> content = checksum_extents(data->get(), whole[0].length, whole,
                                                    [this] { return !protocol::has_passed(deadline_); });
  if (!content && content.error().code == ECANCELED) {
    tally_.result.timed_out = true;
    return fail(ETIMEDOUT, "{} is delivered, but is kept because time ran out while it was read again.",
                name);
  }
  if (!content) return unread(content.error());
  if (content->digest().raw() == file.unproven_receipt) return {};
  return fail(
      EBADMSG,
      "{} differs from what was delivered, so it is kept, and the copy at the destination is wrong. Its "
      "file system may have reported data as a hole. Copy it into the mount with `cp --sparse=never`.",
      name);
}

Result<> SourceRemover::remove_if_unchanged(const Delivered& file) {
  const Source& source = file.source;
  const std::pair inode(source.status.st_dev, source.status.st_ino);
  // First, since it takes long. Last to be reported, since a change is the likelier cause of a difference.
  const Result<> same = file.unproven_receipt ? compare_with_receipt(file) : Result<>();
  if (TRY(check_unchanged(source, source.path)) != to_ns(source.status.st_ctim) &&
      !unlinked_inodes_.contains(inode))
    return fail(ESTALE, "{} has changed since it was read, so it is kept. Put it again.",
                printable(source.path));
  TRY(same);
  if (source.status.st_nlink > 1) unlinked_inodes_.insert(inode);

  const std::string_view name = name_of(source.path);
  if (source.finished() == nullptr || former_name(name)) return unlink_source(source, source.path);
  std::string hidden = fmt::format("{}/.{}{}", parent_of(source.path), name, kHiddenSuffix);
  // It fails for the longest names, and on file systems that cannot tell of writers anyway.
  if (!rename_to_free_name(source.path, hidden)) return unlink_source(source, source.path);
  hidden_.push_back({source, std::move(hidden), protocol::after(kTimeHidden)});
  return {};
}

Result<> SourceRemover::remove_or_restore(const Hidden& file) {
  const Result<int64_t> unchanged = check_unchanged(file.source, file.path);
  if (unchanged) return unlink_source(file.source, file.path);
  // If its name is taken by now, the watch sends it from where it is.
  rename_to_free_name(file.path, file.source.path);
  return fail(unchanged.error());
}

}  // namespace penstock::client
