#include "receive/export/compare.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

#include "base/clock.h"
#include "base/path.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"

namespace penstock::receive {
namespace {

/// By then the kernel has long written what another program, or a receiver that crashed, left unsynced.
constexpr Duration kSurelyWritten = std::chrono::minutes(10);

class Comparer {
 public:
  Comparer(const ExportAccess& access, const wire::Request& request) : access_(access), request_(request) {}

  Result<Likeness> judge(const Stamp& stamp) {
    if (!wire::check_path(stamp.path)) return Likeness::unknown;
    const std::string path = join_path(request_.path, stamp.path);
    if (parent_path_ != parent_of(path))
      parent_ = access_.find(parent_path_.emplace(parent_of(path)), request_);
    if (!parent_) return Likeness::unknown;
    if (!*parent_) return Likeness::absent;

    const Entry entry{**parent_, std::string(name_of(path))};
    struct statx there{};
    // A file server is asked, whatever this node remembers.
    const auto look = [&] {
      return ::statx(entry.directory.fd(), entry.name.c_str(),
                     AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
                     STATX_BASIC_STATS, &there);
    };
    if (entry.directory.attempt(look) != 0) return errno == ENOENT ? Likeness::absent : Likeness::unknown;
    const Likeness likeness = likeness_to(stamp, entry, there);
    if (likeness == Likeness::same) TRY(make_durable(entry.directory, there));
    return likeness;
  }

 private:
  static Likeness likeness_to(const Stamp& stamp, const Entry& entry, const struct statx& there) {
    if ((there.stx_mode & S_IFMT) != (stamp.mode & S_IFMT)) return Likeness::other;
    if (S_ISLNK(stamp.mode)) return entry.read_link() == stamp.target ? Likeness::same : Likeness::alike;
    const bool has_time =
        is_stored_as(stamp.mtime_ns, to_ns({there.stx_mtime.tv_sec, there.stx_mtime.tv_nsec}));
    if (S_ISREG(stamp.mode) && (!has_time || there.stx_size != stamp.size_bytes)) return Likeness::other;
    const uint32_t mode = S_ISDIR(stamp.mode) ? stamp.mode | S_IRWXU : stamp.mode;
    return has_time && (there.stx_mode & ACCESSPERMS) == (mode & ACCESSPERMS) ? Likeness::same
                                                                              : Likeness::alike;
  }

  /// One sync of the file system covers all that was there before it.
  Result<> make_durable(const Directory& directory, const struct statx& there) const {
    const ExportBinding& binding = access_.binding();
    const int64_t changed_ns = to_ns({there.stx_ctime.tv_sec, there.stx_ctime.tv_nsec});
    if (changed_ns < now_ns_ - kSurelyWritten.count()) return {};
    // A time ahead of this node's is a file server's, and no number of syncs would catch up with it.
    if (binding.sync_marks->covers(directory.id().device, std::min(changed_ns, now_ns_))) return {};
    const int64_t began_ns = binding.runtime.wall_ns();
    const Fd opened = TRY(directory.reopen());
    if (::syncfs(opened.get()) != 0) return fail_errno("cannot sync its file system");
    binding.sync_marks->note(directory.id().device, began_ns);
    return {};
  }

  const ExportAccess& access_;
  const wire::Request& request_;
  const int64_t now_ns_ = access_.binding().runtime.wall_ns();
  std::optional<std::string> parent_path_;
  Result<std::optional<Directory>> parent_;
};

}  // namespace

Result<Findings> compare(const ExportBinding& binding, const wire::Request& request) {
  const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
  Comparer comparer(access, request);
  Findings findings;
  for (const Stamp& stamp : request.stamps) findings.likenesses.push_back(TRY(comparer.judge(stamp)));
  return findings;
}

}  // namespace penstock::receive
