#include "library/put_stream.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>

#include "base/digest.h"
#include "base/file_hasher.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/frame_socket.h"

namespace penstock::client {
namespace {

using namespace std::chrono_literals;

/// A batch leaves early once it is worth a message of its own, or the walk is slow.
constexpr uint64_t kBatchPayloadBytes = 4 * kMiB;
constexpr Duration kBatchDelay = 100ms;

uint64_t less(uint64_t total, uint64_t part) { return total - std::min(total, part); }

/// Whether a process has the file open for writing, as far as a lease can tell: for the file's owner and for
/// root, on a local file system. NFS refuses leases for reasons of its own.
bool has_writer(const std::string& path) {
  constexpr std::array<int64_t, 5> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                             TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC};
  const Result<Fd> file = open_path(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  // Breaking a lease sends a signal. SIGIO would end this process; SIGURG is ignored.
  if (!file || ::fcntl(file->get(), F_SETSIG, SIGURG) != 0) return false;
  if (::fcntl(file->get(), F_SETLEASE, F_RDLCK) == 0 || errno != EAGAIN) return false;
  struct statfs system{};
  return ::fstatfs(file->get(), &system) == 0 && std::ranges::find(kLocal, system.f_type) != kLocal.end();
}

}  // namespace

PutStream::PutStream(const std::string& socket, const PutOptions& options, Deadline deadline)
    : socket_(socket), options_(options), deadline_(deadline), last_flush_(steady_time()) {
  batch_.set_command(protocol::Request::PUT);
}

Progress PutStream::with_the_rest(Progress waited) const {
  waited.remaining_files += postponed_.files;
  waited.remaining_bytes += postponed_.bytes;
  waited.done_bytes = result_.bytes;
  return waited;
}

void PutStream::report_wait(const Progress& progress) const {
  if (options_.on_progress) options_.on_progress(with_the_rest(progress));
}

void PutStream::end_wait(const WaitResult& waited) {
  result_.timed_out = waited.timed_out;
  result_.progress = with_the_rest(waited.progress);
}

void PutStream::report_failure(const std::string& target, const std::string& message) {
  failed_.add(target);
  ++result_.failure_count;
  if (options_.on_failure) options_.on_failure(message);
}

void PutStream::add(Source source, Fd data) {
  if (result_.timed_out) return;
  batch_.add_paths(source.target);
  batch_data_.push_back(std::move(data));
  batch_bytes_ += source.status.st_size;
  unanswered_.emplace(next_ticket_++, std::move(source));
  if (batch_data_.size() == protocol::kMaxFrameDescriptors || batch_bytes_ >= kBatchPayloadBytes ||
      batch_.ByteSizeLong() >= protocol::kFullFrameBytes || steady_time() - last_flush_ >= kBatchDelay) {
    flush();
  }
}

void PutStream::flush() {
  if (batch_data_.empty()) return;
  while (!result_.timed_out && on_their_way() > protocol::kMaxPutsOnTheirWay) await_reply();
  if (!call_) call_.emplace(socket_);
  result_.timed_out = result_.timed_out || !call_->send(batch_, deadline_, batch_data_);
  batch_.clear_paths();
  batch_data_.clear();
  batch_bytes_ = 0;
  last_flush_ = steady_time();
  while (!result_.timed_out && take_reply(last_flush_)) {
  }
}

void PutStream::finish() {
  flush();
  while (!result_.timed_out && !unanswered_.empty()) await_reply();
  if (call_ && result_.timed_out) call_->hang_up();
  // The daemon ends a connection that is idle for long, and tickets count from 0 on the next.
  call_.reset();
  next_ticket_ = taken_ = 0;
  for (const Source& source : hard_links_) remove(source);
  hard_links_.clear();
}

/// What has been answered has been taken, whether the daemon tells or not.
uint64_t PutStream::on_their_way() const {
  return std::min<uint64_t>(unanswered_.size(), less(next_ticket_, taken_));
}

void PutStream::await_reply() {
  result_.timed_out = protocol::has_passed(deadline_) || !take_reply(deadline_);
}

bool PutStream::take_reply(Deadline deadline) {
  const std::optional<protocol::Reply> reply = call_->next(deadline);
  if (!reply) return false;
  taken_ = std::max(taken_, reply->taken());
  for (const protocol::File& file : reply->files()) take_answer(file, true);
  for (const protocol::File& file : reply->failures()) take_answer(file, false);
  if (!reply->has_progress()) return true;

  Progress& progress = result_.progress;
  progress = from_message(reply->progress());
  progress.remaining_files = std::max<uint64_t>(expected_.files, unanswered_.size() + postponed_.files);
  progress.remaining_bytes =
      less(std::max(expected_.bytes, progress.remaining_bytes + postponed_.bytes), progress.done_bytes);
  progress.done_bytes += result_.bytes;
  if (options_.on_progress) options_.on_progress(progress);
  return true;
}

void PutStream::take_answer(const protocol::File& answer, bool delivered) {
  auto entry = unanswered_.extract(answer.ticket());
  if (!entry) throw Error(EPROTO, "the daemon answered for a file that was not put");
  Source& source = entry.mapped();
  expected_.subtract({1, static_cast<uint64_t>(source.status.st_size)});
  if (!delivered) {
    report_failure(source.target, fmt::format("{} is not delivered: {}", printable(source.path),
                                              printable_message(answer.cause())));
    return;
  }
  ++result_.files;
  result_.bytes += answer.size_bytes();
  if (options_.on_file) options_.on_file(from_message(answer));
  if (!options_.remove_source) return;
  // A daemon of release 1 does not tell.
  if (answer.skipped_holes() || source.status.st_blocks * 512 < source.status.st_size)
    source.unproven_receipt = answer.digest();
  if (source.status.st_nlink > 1) {
    hard_links_.push_back(source);
    return;
  }
  remove(source);
}

void PutStream::remove(const Source& source) {
  if (const Result<> removed = remove_if_unchanged(source); !removed)
    report_failure(source.target, removed.error().message);
}

/// The daemon skips what the file system calls a hole. That can be wrong for a moment, block count and all,
/// so nothing that this process sees afterwards rules it out. Only reading every byte does.
Result<> PutStream::compare_with_receipt(const Source& source) {
  const std::string name = printable(source.path);
  const auto unread = [&](const penstock::Error& cause) {
    return fail(cause.code, "{} is delivered, but is kept because it cannot be read again: {}", name,
                cause.message);
  };
  const Result<Fd> file = open_path(source.path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  if (!file) return unread(file.error());
  const std::array whole = {Extent{0, static_cast<uint64_t>(source.status.st_size)}};
  const Result<Checksum> content = checksum_extents(file->get(), whole[0].length, whole,
                                                    [this] { return !protocol::has_passed(deadline_); });
  if (!content && content.error().code == ECANCELED) {
    result_.timed_out = true;
    return fail(ETIMEDOUT, "{} is delivered, but is kept because time ran out while it was read again.",
                name);
  }
  if (!content) return unread(content.error());
  if (content->digest().raw() == source.unproven_receipt) return {};
  return fail(
      EBADMSG,
      "{} differs from what was delivered, so it is kept, and the copy at the destination is wrong. Its "
      "file system may have reported data as a hole. Copy it into the mount with `cp --sparse=never`.",
      name);
}

Result<> PutStream::remove_if_unchanged(const Source& source) {
  const struct stat& then = source.status;
  const std::pair inode(then.st_dev, then.st_ino);
  const std::string name = printable(source.path);
  // First, since it takes long. Last to be reported, since a change is the likelier cause of a difference.
  const Result<> same = source.unproven_receipt ? compare_with_receipt(source) : Result<>();
  if (S_ISREG(then.st_mode) && has_writer(source.path)) {
    return fail(ETXTBSY, "{} is still open for writing, so it is kept. Put it again when it is closed.",
                name);
  }
  struct stat now{};
  if (::lstat(source.path.c_str(), &now) != 0)
    return fail_errno("{} is delivered, but cannot be removed", name);
  if (std::pair(now.st_dev, now.st_ino) != inode || now.st_size != then.st_size ||
      to_ns(now.st_mtim) != to_ns(then.st_mtim) ||
      (to_ns(now.st_ctim) != to_ns(then.st_ctim) && !unlinked_inodes_.contains(inode))) {
    return fail(ESTALE, "{} has changed since it was read, so it is kept. Put it again.", name);
  }
  TRY(same);
  if (::unlink(source.path.c_str()) != 0) return fail_errno("{} is delivered, but cannot be removed", name);
  if (then.st_nlink > 1) unlinked_inodes_.insert(inode);
  return {};
}

}  // namespace penstock::client
