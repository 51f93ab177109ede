#include "spool/source/put_source.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <deque>
#include <map>

#include "base/clock.h"
#include "base/detached.h"
#include "base/mutex.h"
#include "base/page_cache.h"
#include "base/units.h"

namespace penstock::spool {
namespace {

/// Below this, filling the page cache costs little.
constexpr uint64_t kDirectFromBytes = 8 * kMiB;
/// Above every id.
constexpr Id kFirstLastingTemporary = Id{1} << 62U;

/// Closes the sources of one file system. On FUSE and NFS that waits for the server, and the last reference
/// to a source may be dropped anywhere, even under the spool's lock. Thread-safe.
class SourceCloser : public std::enable_shared_from_this<SourceCloser> {
 public:
  static std::shared_ptr<SourceCloser> of(dev_t device) {
    static Mutex mutex;
    static std::map<dev_t, std::weak_ptr<SourceCloser>> closers;
    const Lock lock(mutex);
    if (std::shared_ptr<SourceCloser> closer = closers[device].lock()) return closer;
    std::erase_if(closers, [](const auto& entry) { return entry.second.expired(); });
    auto closer = std::make_shared<SourceCloser>();
    closers[device] = closer;
    return closer;
  }

  void close(std::unique_ptr<const Fd> source) {
    const Lock lock(mutex_);
    queue_.push_back(std::move(source));
    const Instant now = steady_time();
    if (threads_ == kMaxThreads || (threads_ > 0 && now - last_advance_ < kPatience)) return;
    last_advance_ = now;
    // Without a thread it is closed with the next one, or with this object.
    if (run_detached([self = shared_from_this()] { self->drain(); })) ++threads_;
  }

 private:
  /// One thread is enough, unless it hangs.
  static constexpr size_t kMaxThreads = 16;
  static constexpr Duration kPatience = std::chrono::milliseconds(200);

  void drain() {
    Lock lock(mutex_);
    while (!queue_.empty()) {
      std::unique_ptr<const Fd> source = std::move(queue_.front());
      queue_.pop_front();
      last_advance_ = steady_time();
      lock.unlock();
      source.reset();
      lock.lock();
    }
    --threads_;
  }

  Mutex mutex_;
  std::deque<std::unique_ptr<const Fd>> queue_ GUARDED_BY(mutex_);
  size_t threads_ GUARDED_BY(mutex_) = 0;
  Instant last_advance_ GUARDED_BY(mutex_);
};

Result<struct stat> cached_status_of(int fd) {
  struct statx cached{};
  if (::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &cached) != 0) {
    return fail_errno("cannot examine the source");
  }
  const auto convert = [](const statx_timestamp& time) { return timespec{time.tv_sec, time.tv_nsec}; };
  struct stat status{};
  status.st_dev = makedev(cached.stx_dev_major, cached.stx_dev_minor);
  status.st_ino = cached.stx_ino;
  status.st_mode = cached.stx_mode;
  status.st_nlink = cached.stx_nlink;
  status.st_size = static_cast<off_t>(cached.stx_size);
  status.st_atim = convert(cached.stx_atime);
  status.st_mtim = convert(cached.stx_mtime);
  status.st_ctim = convert(cached.stx_ctime);
  return status;
}

std::shared_ptr<const Fd> share(Fd source, dev_t device) {
  return {new Fd(std::move(source)), [closer = SourceCloser::of(device)](const Fd* last) {
            closer->close(std::unique_ptr<const Fd>(last));
          }};
}

}  // namespace

void apply_terms(PutTerms terms, Operation& put) {
  put.may_be_there = terms.may_be_there;
  if (terms.spares_other) put.precondition = Precondition{.foreign_up_to_bytes = 0};
}

Result<FileReport> receipt_of_put(FileReport file, const Outcome& done, int64_t now_ns) {
  if (!done.checksum) return fail(EIO, "the sender reported no digest");
  file.state = FileState::delivered;
  file.digest = done.checksum->digest();
  file.sums = done.sums;
  file.skipped_holes = done.skipped_holes;
  file.delivered_ns = now_ns;
  return file;
}

Id lasting_temporary(uint32_t uid, std::string_view path) {
  Hash hash;
  hash.update(bytes_of(fmt::format("{}/{}", uid, path)));
  return std::bit_cast<std::array<Id, 2>>(hash.digest().bytes)[0] % kFirstLastingTemporary +
         kFirstLastingTemporary;
}

bool is_lasting_temporary(Id temporary) { return temporary >= kFirstLastingTemporary; }

Result<struct stat> examine_source(int fd) {
  const struct stat status = TRY(cached_status_of(fd));
  const int flags = ::fcntl(fd, F_GETFL);
  if (!S_ISREG(status.st_mode) || (flags & O_PATH) != 0 || (flags & O_ACCMODE) == O_WRONLY) {
    return fail(EINVAL, "the source is not a regular file that is open for reading");
  }
  if (static_cast<uint64_t>(status.st_size) > kMaxFileBytes) {
    return fail(EFBIG, "a file may have at most {}", format_bytes(kMaxFileBytes));
  }
  return status;
}

Content content_of(Fd source, const struct stat& before) {
  const std::shared_ptr<const Fd> data = share(std::move(source), before.st_dev);
  const auto confirm = [data, before]() -> Result<> {
    struct stat now{};
    if (::fstat(data->get(), &now) != 0) return fail_errno("cannot examine the source");
    // Removing another link to the file changes its ctime too.
    const bool touched = now.st_nlink == before.st_nlink && to_ns(now.st_ctim) != to_ns(before.st_ctim);
    if (now.st_size != before.st_size || to_ns(now.st_mtim) != to_ns(before.st_mtim) || touched) {
      return fail(ESTALE, "the source changed while it was being sent. Put it again when it is complete.");
    }
    if (char beyond = 0; ::pread(data->get(), &beyond, 1, before.st_size) <= 0) return {};
    return fail(ESTALE, "the source has more bytes than its size says, as files in /proc do. Use cp.");
  };
  Content content{
      .data = data, .confirm_unchanged = confirm, .device = before.st_dev, .inode = before.st_ino};
  // A file server's own read-ahead does better than direct reads.
  if (major(before.st_dev) == 0 || static_cast<uint64_t>(before.st_size) < kDirectFromBytes) return content;
  content.open_past_cache = [data, before]() -> std::shared_ptr<const Fd> {
    Fd direct = open_if_uncached(data->get(), static_cast<uint64_t>(before.st_size));
    return direct ? share(std::move(direct), before.st_dev) : nullptr;
  };
  return content;
}

}  // namespace penstock::spool
