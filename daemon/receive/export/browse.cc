#include "receive/export/browse.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/clock.h"
#include "base/file_hasher.h"
#include "base/path.h"
#include "base/sparse.h"
#include "receive/export/export_access.h"
#include "receive/export/identity.h"
#include "receive/export/kept_file.h"

namespace penstock::receive {
namespace {

int64_t ns_of(const statx_timestamp& time) { return to_ns({time.tv_sec, time.tv_nsec}); }

/// With AT_STATX_FORCE_SYNC a file server is asked, whatever this node remembers.
int examine_at(int directory, const char* name, int flags, struct statx& status) {
  return ::statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | flags,
                 STATX_BASIC_STATS | STATX_BTIME, &status);
}

/// It leaves the device out, whose number differs between the receivers of one file system.
uint64_t identity_of(const struct statx& status) {
  const std::array<uint64_t, 2> parts = {
      status.stx_ino,
      static_cast<uint64_t>((status.stx_mask & STATX_BTIME) != 0 ? ns_of(status.stx_btime) : 0)};
  Hash hash;
  hash.update(std::as_bytes(std::span(parts)));
  uint64_t identity = 0;
  for (const std::byte byte : hash.digest().bytes)
    identity = identity << 8U | std::to_integer<uint64_t>(byte);
  // It serves as an inode number in the mount, above all that a spool gives out.
  return identity >> 2U | uint64_t{1} << 62U;
}

Sighting sighting_of(const ExportBinding& binding, const struct statx& status) {
  const User stand_in =
      binding.options.owners == Owners::preserve ? User{kNobody, kNobody} : User{::geteuid(), ::getegid()};
  return {.attributes = {status.stx_mode, status.stx_uid, status.stx_gid, ns_of(status.stx_atime),
                         ns_of(status.stx_mtime)},
          .identity = identity_of(status),
          .size_bytes = status.stx_size,
          .allocated_bytes = status.stx_blocks * S_BLKSIZE,
          .ctime_ns = ns_of(status.stx_ctime),
          .links = status.stx_nlink,
          // A file server may squash the daemon itself.
          .has_stand_in_owner =
              status.stx_uid == stand_in.uid || (stand_in.uid == 0 && status.stx_uid == kNobody),
          .has_stand_in_group = status.stx_gid == stand_in.gid};
}

/// Nothing if there is no such name. The empty one is the directory's own.
Result<std::optional<Sighting>> sight(const ExportBinding& binding, const Directory& directory,
                                      const std::string& name, int flags) {
  struct statx status{};
  if (directory.attempt([&] { return examine_at(directory.fd(), name.c_str(), flags, status); }) == 0)
    return sighting_of(binding, status);
  if (errno == ENOENT || errno == ESTALE) return std::nullopt;
  return fail_errno("cannot examine it");
}

/// Nothing if anything but directories is on the way.
Result<std::optional<Directory>> enter(const ExportAccess& access, const wire::Request& request,
                                       std::string_view path) {
  Result<std::optional<Directory>> directory = access.find(path, request);
  if (!directory && directory.error().code == ELOOP) return std::nullopt;
  // This makes NFS ask again for names that were missing.
  if (directory && *directory && !TRY(sight(access.binding(), **directory, "", AT_STATX_FORCE_SYNC)))
    return std::nullopt;
  return directory;
}

Result<Findings> look(const ExportAccess& access, const wire::Request& request) {
  const std::optional<Directory> directory = TRY(enter(access, request, parent_of(request.path)));
  if (!directory) return Findings{.lacks_directory = true};
  const Entry entry{*directory, std::string(name_of(request.path))};
  std::optional<Sighting> found = TRY(sight(access.binding(), *directory, entry.name, AT_STATX_FORCE_SYNC));
  if (found && S_ISLNK(found->attributes.mode)) {
    const std::optional<std::string> target = entry.read_link();
    if (!target) return fail(EAGAIN, "it was replaced just now. Try again.");
    found->target = *target;
  }
  Findings findings;
  if (found) findings.sightings.push_back(std::move(*found));
  return findings;
}

/// The cursor is the file system's own, so nothing is kept between two pages.
Result<Findings> list(const ExportAccess& access, const wire::Request& request) {
  const std::optional<Directory> directory = TRY(enter(access, request, request.path));
  if (!directory) return Findings{.lacks_directory = true};
  Fd readable = TRY(directory->reopen());
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(readable.get()), ::closedir);
  if (!stream) return fail_errno("cannot list it");
  readable.release();
  ::seekdir(stream.get(), static_cast<off_t>(request.cursor));

  Findings findings;
  for (size_t bytes = 0; bytes < wire::kMaxPageBytes;) {
    errno = 0;
    const dirent* const entry =
        ::readdir(stream.get());  // NOLINT(concurrency-mt-unsafe): the stream is its own.
    if (entry == nullptr && errno != 0) return fail_errno("cannot list it");
    if (entry == nullptr) return findings;
    const std::string name = &entry->d_name[0];
    bytes += wire::kSightingBytes + name.size();
    if (name == "." || name == ".." || is_reserved_name(name) || name.size() > kMaxNameBytes) continue;
    // A name that cannot be examined is listed all the same, as it is on a disk.
    std::optional<Sighting> found =
        sight(access.binding(), *directory, name, 0)
            .value_or(Sighting{.attributes = {.mode = static_cast<uint32_t>(DTTOIF(entry->d_type))},
                               .identity = entry->d_ino});
    if (found) findings.sightings.emplace_back(std::move(*found)).name = name;
  }
  findings.cursor = ::telldir(stream.get());
  return findings;
}

Failure is_another_now() {
  return fail(ESTALE, "it has been changed, replaced or removed there. Open it again.");
}

Result<RegularFile> open_whatever_is_there(const ExportAccess& access, const wire::Request& request) {
  if (request.kept) {
    std::optional<KeptFile> kept = TRY(KeptFile::open(access, *request.kept, O_RDONLY));
    if (!kept) return is_another_now();
    return RegularFile{kept->take_fd(), kept->status()};
  }
  const std::optional<Directory> directory = TRY(enter(access, request, parent_of(request.path)));
  if (!directory) return is_another_now();
  Result<RegularFile> file =
      directory->open_regular(std::string(name_of(request.path)), O_RDONLY, {.despite_mode = false});
  if (!file && (file.error().code == ENOENT || file.error().code == ELOOP)) return is_another_now();
  return file;
}

Result<RegularFile> open_by_fingerprint(const ExportAccess& access, const wire::Request& request) {
  RegularFile file = TRY(open_whatever_is_there(access, request));
  TRY(confirm_fingerprint(file.fd.get(), request));
  return file;
}

Result<Findings> examine_content(const ExportAccess& access, const wire::Request& request) {
  const RegularFile file = TRY(open_by_fingerprint(access, request));
  const uint64_t size_bytes = request.fingerprint->size_bytes;
  const GoOn go_on = [&] { return !access.binding().cancelled; };
  Findings findings;
  const auto read = [&]() -> Result<> {
    if (request.action == wire::Action::digests) {
      const uint64_t end = std::min(request.offset + request.length, size_bytes);
      const std::array range = {Extent{std::min(request.offset, end), end - std::min(request.offset, end)}};
      findings.blocks = TRY(checksum_extents(file.fd.get(), end, range, go_on)).blocks;
      return {};
    }
    findings.data =
        without(TRY(find_data(file.fd.get(), size_bytes, go_on)), std::array{Extent{0, request.offset}});
    if (findings.data.size() < Findings::kMostStretches) return {};
    findings.data.resize(Findings::kMostStretches);
    findings.data.back().length = size_bytes - findings.data.back().offset;
    return {};
  };
  const Result<> done = read();
  TRY(confirm_fingerprint(file.fd.get(), request));  // First, since a change explains any other failure.
  TRY(done);
  return findings;
}

Result<ExportAccess> begin_browsing(const ExportBinding& binding, const wire::Request& request) {
  Result<ExportAccess> access = ExportAccess::begin(binding, request.user);
  if (!access && !is_shortage(access.error().code)) return fail(EHOSTDOWN, "{}", access.error().message);
  return access;
}

}  // namespace

std::optional<uint64_t> identity_of(const Entry& entry) {
  struct statx status{};
  const auto examine = [&] { return examine_at(entry.directory.fd(), entry.name.c_str(), 0, status); };
  if (entry.directory.attempt(examine) != 0) return std::nullopt;
  return identity_of(status);
}

Result<Findings> browse(const ExportBinding& binding, const wire::Request& request) {
  const ExportAccess access = TRY(begin_browsing(binding, request));
  if (request.action == wire::Action::look) return look(access, request);
  if (request.action == wire::Action::list) return list(access, request);
  return examine_content(access, request);
}

Result<RegularFile> open_by_fingerprint(const ExportBinding& binding, const wire::Request& request) {
  const ExportAccess access = TRY(begin_browsing(binding, request));
  return open_by_fingerprint(access, request);
}

Result<> confirm_fingerprint(int fd, const wire::Request& request) {
  struct statx status{};
  if (examine_at(fd, "", AT_STATX_FORCE_SYNC, status) != 0) return fail_errno("cannot examine it");
  const Fingerprint& wanted = *request.fingerprint;
  const int64_t mtime_ns = ns_of(status.stx_mtime);
  // Without a ctime, the sender's own `touch` may have arrived.
  const bool has_times =
      wanted.ctime_ns != 0
          ? mtime_ns == wanted.mtime_ns && ns_of(status.stx_ctime) == wanted.ctime_ns
          : mtime_ns == wanted.mtime_ns || is_stored_as(request.attributes.mtime_ns, mtime_ns);
  if (identity_of(status) != wanted.identity || status.stx_size != wanted.size_bytes || !has_times)
    return is_another_now();
  return {};
}

}  // namespace penstock::receive
