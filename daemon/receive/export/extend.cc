#include "receive/export/extend.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <vector>

#include "base/crash_point.h"
#include "base/path.h"
#include "base/sparse.h"
#include "disk/reread.h"
#include "receive/export/commit_log.h"
#include "receive/export/identity.h"
#include "receive/export/occupant.h"
#include "receive/export/permissions.h"
#include "receive/export/replace.h"

namespace penstock::receive {
namespace {

Failure no_prefix() { return fail(ESTALE, "it cannot grow in place. It will be sent whole."); }

/// Whether `file` agrees with `tail` as far as it goes. What an earlier attempt has added may have become
/// zeros in a power cut.
Result<bool> agrees(const RegularFile& file, int tail, const wire::Extension& extension) {
  std::vector<std::byte> own;
  std::vector<std::byte> wanted;
  for (uint64_t at = extension.start(); at < file.size_bytes(); at += kBlockBytes) {
    own.resize(std::min(kBlockBytes, file.size_bytes() - at));
    wanted.resize(own.size());
    TRY(read_at(file.fd.get(), own, at));
    TRY(read_at(tail, wanted, at));
    if (own == wanted) continue;
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] != wanted[i] && (at + i < extension.of.size_bytes || own[i] != std::byte{0})) return false;
    }
  }
  return true;
}

Result<RegularFile> open_prefix(const ExportAccess& access, const wire::Request& request, const Entry& entry,
                                int tail) {
  const SentContent& earlier = request.extension->of;
  const std::optional<Occupant> there = TRY(Occupant::find(access, request, entry));
  // A second name, as in a `cp -al` backup, must keep what it has.
  if (!there || !S_ISREG(there->status().st_mode) || there->status().st_nlink != 1 ||
      !is_ours(there->status()))
    return no_prefix();
  RegularFile file = TRY(entry.directory.open_regular(entry.name, O_RDWR));
  TRY(there->confirm_same(file.status));
  if (file.size_bytes() < earlier.size_bytes || file.size_bytes() > request.size_bytes) return no_prefix();
  if (!there->has_stamp(earlier.size_bytes, earlier.mtime_ns) &&
      TRY(disk::reread(file.fd.get(), earlier.size_bytes, access.binding().cancelled)).digest() !=
          earlier.digest) {
    return no_prefix();
  }
  if (!TRY(agrees(file, tail, *request.extension))) return no_prefix();
  return file;
}

/// Of the file that has grown. It reads only the new blocks if the sums of the others are still known.
Result<Sums> sum_grown(const ExportBinding& binding, const wire::Request& request, int fd) {
  const wire::Extension& extension = *request.extension;
  std::vector<Summer> summers = TRY(binding.live_sums->take(extension.of.digest, request.wanted_sums));
  const bool goes_on = summers.front().position() > 0;
  const Checksum read = TRY(read_into(summers, fd, goes_on ? extension.start() : 0, request.size_bytes,
                                      [&] { return !binding.cancelled; }));
  if (read.digest() != (goes_on ? extension.digest : *request.digest)) return no_prefix();
  Sums sums = sums_of(summers);
  binding.live_sums->keep(*request.digest, std::move(summers));
  return sums;
}

Result<> append(const ExportAccess& access, PendingCommit& pending, const Temporary& tail) {
  const wire::Request& request = pending.request;
  if (!access.binding().may_overwrite_for(request)) return would_overwrite();
  const Entry entry{*tail.directory(), std::string(name_of(request.path))};
  RegularFile file = TRY(open_prefix(access, request, entry, tail.fd()));
  if (!tail.is_in_place()) return changed_meanwhile();
  pending.maybe_done = true;
  const uint64_t from = request.extension->of.size_bytes;
  for (const Extent& data : TRY(find_data(tail.fd(), request.size_bytes))) {
    const uint64_t start = std::max(from, data.offset);
    if (start < data.end()) TRY(copy_range(tail.fd(), file.fd.get(), {start, data.end() - start}));
  }
  // Not ftruncate(2), by which a receiver that wakes from a stall would cut what its successor has added.
  std::array<std::byte, 1> last{};
  if (request.size_bytes > from) {
    TRY(read_at(tail.fd(), last, request.size_bytes - 1));
    TRY(write_at(file.fd.get(), last, request.size_bytes - 1));
  }
  crash_point("receive.extended");
  TRY(NewFileAttributes(access).set(request, entry.directory, file.fd.get()));
  TRY(sync_fd(file.fd.get()));
  if (access.binding().options.read_back) {
    TRY(read_back(access.binding(), pending, file.fd.get()));
    TRY(pending.result);
  }
  if (!request.wanted_sums.empty())
    pending.request.sums = TRY(sum_grown(access.binding(), request, file.fd.get()));
  TRY(access.sync_ancestors(entry.directory));
  const std::optional<struct stat> now = TRY(entry.look_up());
  if (!now || id_of(*now) != id_of(file.status) || static_cast<uint64_t>(now->st_size) != request.size_bytes)
    return changed_meanwhile();
  return file.fd.close();
}

}  // namespace

Result<> extend_in_place(const ExportBinding& binding, PendingCommit& file, const Temporary& tail) {
  {
    const ExportAccess access = TRY(ExportAccess::begin(binding, file.request.user));
    TRY(append(access, file, tail));
  }
  return log_commits(binding, std::array<const wire::Request*, 1>{&file.request});
}

}  // namespace penstock::receive
