#include "receive/export/kept_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/path.h"
#include "base/text.h"
#include "receive/export/identity.h"
#include "receive/export/permissions.h"
#include "receive/export/temporary.h"

namespace penstock::receive {
namespace {

/// Each sync dates the file this far ahead, and any write takes that back. So even a receiver that has just
/// started can tell whether somebody was at it.
constexpr Duration kDatedAhead = std::chrono::hours(24);

/// It does not begin with kTemporaryPrefix, which every release sweeps away.
std::string text_of(const KeptName& name) {
  return fmt::format(".penstock-tmp.kept-{}-{}", to_hex(name.writer_id), name.id);
}

/// The sender's top directory need not be open to each of its users, nor a kept file's to the one who has
/// been given the file.
template <class Work>
auto as_user_or_daemon(const Work& work) {
  auto result = work();
  if (result || !lacks_rights(result.error().code)) return result;
  const ActingAs daemon(::geteuid());
  return work();
}

/// The same for a system call.
template <class Call>
Result<> call_as_user_or_daemon(std::string_view what, const Call& call) {
  return as_user_or_daemon(
      [&]() -> Result<> { return call() >= 0 ? Result<>() : fail_errno("cannot {}", what); });
}

Result<std::optional<struct stat>> look_up(const Entry& entry) {
  return as_user_or_daemon([&] { return entry.look_up(); });
}

/// The directory of a kept file, which has the same name as that.
Result<std::optional<Directory>> find_directory(const ExportAccess& access, const std::string& text) {
  return as_user_or_daemon([&] { return access.find(join_path(access.binding().subdirectory, text)); });
}

Result<Directory> make_directory(const ExportAccess& access, const wire::Request& request) {
  const std::string text = text_of(*request.kept);
  const Directory top = TRY(access.make(access.binding().subdirectory, request));
  TRY(call_as_user_or_daemon("create a hidden directory in the top directory of its mount", [&] {
    return ::mkdirat(top.fd(), text.c_str(), 0700) == 0 || errno == EEXIST ? 0 : -1;
  }));
  return top.open_child(text);
}

Result<> sync_directory(const ExportAccess& access, const Directory& directory) {
  return as_user_or_daemon([&] { return access.sync(directory); });
}

Result<> link(const Entry& from, const Entry& to) {
  return call_as_user_or_daemon("link it", [&] {
    return ::linkat(from.directory.fd(), from.name.c_str(), to.directory.fd(), to.name.c_str(), 0);
  });
}

Failure lost() { return fail(kKeptFileLost, "its hidden file is gone. Write the file again."); }

/// What has gone ahead need not be sent again. Returns false if there is no such thing, or it cannot move.
bool take_temporary(const ExportAccess& access, const wire::Request& request, const Entry& to) {
  const Result<std::optional<Directory>> directory = access.find(parent_of(request.path), request);
  if (!directory || !*directory) return false;
  const Entry from{**directory, access.binding().temporary_name(request.version)};
  const std::optional<struct stat> status = from.look_up().value_or(std::nullopt);
  if (!status || !S_ISREG(status->st_mode) || status->st_nlink != 1 || !is_ours(*status)) return false;
  const auto move = [&] {
    return ::renameat(from.directory.fd(), from.name.c_str(), to.directory.fd(), to.name.c_str());
  };
  if (call_as_user_or_daemon("move it", move)) return true;
  std::ignore = remove_temporary(from);  // Or else the sweep takes it.
  return false;
}

}  // namespace

Result<std::optional<KeptFile>> KeptFile::open(const ExportAccess& access, const KeptName& name,
                                               int access_mode) {
  std::string text = text_of(name);
  std::optional<Directory> directory = TRY(find_directory(access, text));
  if (!directory) return std::nullopt;
  const std::optional<struct stat> status = TRY(look_up({*directory, text}));
  if (!status || !S_ISREG(status->st_mode)) return std::nullopt;
  RegularFile file = TRY(as_user_or_daemon([&] { return directory->open_regular(text, access_mode); }));
  return KeptFile(std::move(*directory), std::move(text), std::move(file));
}

Result<KeptFile> KeptFile::create(const ExportAccess& access, const wire::Request& request) {
  const Directory directory = TRY(make_directory(access, request));
  const Entry entry{directory, text_of(*request.kept)};
  TRY(remove_temporary(entry));
  if (!take_temporary(access, request, entry)) {
    Fd fd;
    TRY(call_as_user_or_daemon("create its hidden file", [&] {
      fd = Fd(::openat(directory.fd(), entry.name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      return fd.get();
    }));
    if (!is_ours(TRY(examine(fd.get())))) TRY(take_over(fd.get()));
  }
  crash_point("receive.kept_created");
  TRY(sync_directory(access, directory));
  std::optional<KeptFile> file = TRY(open(access, *request.kept, O_RDWR));
  if (!file) return fail(ESTALE, "its hidden file was removed at once. It will be tried again.");
  return std::move(*file);
}

Result<KeptFile> KeptFile::open_for(const ExportAccess& access, const wire::Begin& begin) {
  if (to_hex(begin.request.kept->writer_id) != access.binding().writer_id)
    return fail(ESTALE, "its hidden file was made through another receiver. It will be tried again.");
  if (begin.kept_is_new) return create(access, begin.request);
  std::optional<KeptFile> file = TRY(open(access, *begin.request.kept, O_RDWR));
  if (!file) return lost();
  if (file->status().st_nlink != 1)
    return fail(EMLINK, "its hidden file has a second name, and may be published. Remove that name.");
  return std::move(*file);
}

bool KeptFile::was_touched() const {
  return to_ns(status().st_mtim) - to_ns(status().st_ctim) < kDatedAhead.count() / 2;
}

Result<> KeptFile::sync(const ExportAccess& access) {
  // The real clock, because the kernel stamps the file by it.
  const std::array times = {timespec{0, UTIME_OMIT}, to_timespec(wall_time_ns() + kDatedAhead.count())};
  TRY(call_as_user_or_daemon("set the time of its hidden file",
                             [&] { return ::futimens(fd(), times.data()); }));
  TRY(sync_fd(fd()));
  const std::optional<Directory> directory = TRY(find_directory(access, name_));
  if (!directory) return lost();
  const std::optional<struct stat> now = TRY(look_up({*directory, name_}));
  if (!now || id_of(*now) != id_of(status())) return lost();
  crash_point("receive.kept_synced");
  return {};
}

bool KeptFile::link_to(const Entry& entry) const {
  if (!link({directory_, name_}, entry)) return false;
  const std::optional<struct stat> linked = entry.look_up().value_or(std::nullopt);
  return linked && id_of(*linked) == id_of(status());
}

Result<> KeptFile::keep(const ExportAccess& access, const wire::Request& request) {
  const std::optional<Directory> parent = TRY(access.find(parent_of(request.path), request));
  if (!parent) return {};
  const Entry from{*parent, std::string(name_of(request.path))};
  const std::optional<struct stat> status = TRY(from.look_up());
  if (!status || !S_ISREG(status->st_mode)) return {};
  // Only what the user could fetch.
  TRY(parent->open_regular(from.name, O_RDONLY, access.opening_for(request, *status)));
  const Directory directory = TRY(make_directory(access, request));
  Result<> linked = link(from, {directory, text_of(*request.kept)});
  if (!linked && linked.error().code != EEXIST) return linked;
  return sync_directory(access, directory);
}

Result<> KeptFile::release(const ExportAccess& access, const KeptName& name) {
  const std::string text = text_of(name);
  const std::optional<Directory> top = TRY(access.find(access.binding().subdirectory));
  if (!top) return {};
  if (const std::optional<Directory> directory = TRY(find_directory(access, text))) {
    TRY(remove_temporary({*directory, text}));
    crash_point("receive.released");
    const Entry entry{*top, text};
    TRY(as_user_or_daemon([&] { return entry.unlink(AT_REMOVEDIR); }));
    access.binding().syncs.forget(entry);
  }
  return access.binding().syncs.join(*top);
}

}  // namespace penstock::receive
