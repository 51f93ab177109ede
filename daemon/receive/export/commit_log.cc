#include "receive/export/commit_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/inode_lock.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

std::string_view event_of(wire::Action action) {
  switch (action) {
    case wire::Action::file:
      return "file";
    case wire::Action::rename:
      return "rename";
    case wire::Action::link:
      return "link";
    case wire::Action::symlink:
      return "symlink";
    default:
      return {};
  }
}

std::string line_for(const ExportBinding& binding, const wire::Request& request) {
  const std::string_view event = event_of(request.action);
  if (event.empty()) return {};
  std::string line = fmt::format(
      R"({{"version":1,"time":"{}","event":"{}","sender":{},"spool":"{}","uid":{},"export":{},"path":{})",
      format_time(binding.runtime.wall_ns()), event, json_string(binding.node), binding.spool_id,
      request.user.uid, json_string(printable(binding.options.name)), json_string(printable(request.path)));
  if (!request.source.empty()) line += fmt::format(R"(,"source":{})", json_string(printable(request.source)));
  if (request.digest && !request.digest->is_unread() && !S_ISLNK(request.attributes.mode))
    line += fmt::format(R"(,"size":{},"digest":"{}")", request.size_bytes, request.digest->hex());
  if (!request.sums.empty()) line += R"(,"checksums":)" + json_object(request.sums.named());
  return line + "}\n";
}

/// A log that begins after a rotation must outlast a power cut too. Not every directory can be
/// read and synced.
Result<> sync_name(const std::string& path) {
  const Result<Fd> directory = open_path(std::string(parent_of(path)) + '/', O_RDONLY | O_DIRECTORY);
  const Result<> synced = directory ? sync_fd(directory->get()) : fail(directory.error());
  return synced || synced.error().code == EACCES || synced.error().code == EINVAL ? Result<>() : synced;
}

Result<> append(const std::string& path, std::string lines) {
  // Opened each time, so that the log can be rotated by renaming it.
  Fd log = TRY(open_path(path, O_RDWR | O_APPEND | O_CREAT, 0640));
  {
    const InodeLock lock(id_of(TRY(examine(log.get()))));
    // A full disk or a power cut may have left half a line, which must not swallow this one.
    const struct stat status = TRY(examine(log.get()));
    const off_t size = status.st_size;
    if (size == 0 && S_ISREG(status.st_mode)) TRY(sync_name(path));
    std::byte last{'\n'};
    if (size > 0) TRY(read_at(log.get(), {&last, 1}, size - 1));
    if (last != std::byte{'\n'}) lines.insert(0, "\n");
    TRY(write_at(log.get(), bytes_of(lines), size));
  }
  if (::fdatasync(log.get()) != 0 && errno != EINVAL) return fail_errno("cannot sync it");
  return log.close();
}

}  // namespace

Result<> log_commits(const ExportBinding& binding, std::span<const wire::Request* const> requests) {
  if (binding.options.commit_log.empty()) return {};
  std::string lines;
  for (const wire::Request* request : requests) lines += line_for(binding, *request);
  if (lines.empty()) return {};
  const Result<> appended = append(binding.options.commit_log, std::move(lines));
  if (appended) return {};
  return fail(appended.error().code,
              "it arrived, but the commit log {} failed: {}. Repair that on the receiver.",
              printable(binding.options.commit_log), appended.error().message);
}

}  // namespace penstock::receive
