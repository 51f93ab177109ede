#include "fuse/request.h"

#include "base/clock.h"
#include "fuse/process.h"

namespace penstock::fuse {

fuse_entry_param entry_of(const spool::NodeStat& status) {
  fuse_entry_param entry{.ino = status.node, .attr_timeout = kCacheSeconds, .entry_timeout = kCacheSeconds};
  struct stat& attr = entry.attr;
  attr.st_ino = status.inode;
  attr.st_mode = status.attributes.mode;
  attr.st_nlink = status.links;
  attr.st_uid = status.attributes.uid;
  attr.st_gid = status.attributes.gid;
  attr.st_size = static_cast<off_t>(status.size_bytes);
  attr.st_blksize = kMaxWriteBytes;
  attr.st_blocks = static_cast<blkcnt_t>(status.allocated_bytes / 512);
  attr.st_atim = to_timespec(status.attributes.atime_ns);
  attr.st_mtim = to_timespec(status.attributes.mtime_ns);
  attr.st_ctim = to_timespec(status.ctime_ns);
  return entry;
}

Result<> Request::check_wanted() {
  if (state_.server.load()->waits_ended()) return fail(EIO, "the mount ended while it waited");
  // The kernel interrupts a request once, for any signal, so a fatal one that follows is found only by
  // looking.
  const int signal = fuse_req_interrupted(request_) != 0 ? fatal_signal_of(thread()) : 0;
  if (signal == 0) return {};
  killed_ = true;
  return fail(EINTR, "was killed by signal {}", signal);
}

std::function<void()> Request::waker() const {
  return [&room = state_.server.load()->waiting_room(), key = request_] { room.hurry(key); };
}

bool Request::end_run() {
  if (std::exchange(waits_, false)) return false;
  files().end_call(*this);
  return true;
}

void Request::reply_error(const Error& error) {
  if (error.code == spool::kNotYet) {
    wait();
    return;
  }
  // Some codes come from the peer. 0 would be a success, and so would ENOSYS from a close or an fsync. The
  // kernel rejects a code that is no errno, and the program would wait for ever. EINTR makes stdio drop its
  // buffer.
  const bool usable =
      error.code > 0 && error.code <= EHWPOISON && error.code != ENOSYS && (error.code != EINTR || killed_);
  fuse_reply_err(request_, usable ? error.code : EIO);
}

void park(Request request, Callback<void(Request&)> handler) {
  fuse_req_t req = request.raw();
  WaitingRoom& room = request.state().server.load()->waiting_room();
  // In this order: once it is in the room, another thread may answer it.
  fuse_req_interrupt_func(
      req, [](fuse_req_t interrupted, void* data) { static_cast<WaitingRoom*>(data)->hurry(interrupted); },
      &room);
  room.add(req, [request = std::move(request), handler = std::move(handler)]() mutable {
    handler(request);
    return request.end_run();
  });
}

void Request::reply_entry(const Result<spool::NodeStat>& status) {
  if (!status) {
    reply_errno(status);
    return;
  }
  const fuse_entry_param entry = entry_of(*status);
  fuse_reply_entry(request_, &entry);
}

void Request::reply_attributes(const Result<spool::NodeStat>& status) {
  if (!status) {
    reply_errno(status);
    return;
  }
  const fuse_entry_param entry = entry_of(*status);
  fuse_reply_attr(request_, &entry.attr, kCacheSeconds);
}

spool::Handle* Request::handle(const fuse_file_info* info) const {
  const Lock lock(state_.mutex);
  const auto found = state_.handles.find(info->fh);
  return found == state_.handles.end() ? nullptr : found->second.handle;
}

}  // namespace penstock::fuse
