#include "fuse/session.h"

#include "base/clock.h"

namespace penstock::fuse {

fuse_entry_param entry_of(const spool::Status& status) {
  fuse_entry_param entry{.ino = status.node, .attr_timeout = kCacheSeconds, .entry_timeout = kCacheSeconds};
  struct stat& attr = entry.attr;
  attr.st_ino = status.node;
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

void Request::reply_entry(const Result<spool::Status>& status) const {
  if (!status) return reply_errno(status);
  const fuse_entry_param entry = entry_of(*status);
  fuse_reply_entry(request_, &entry);
}

void Request::reply_attributes(const Result<spool::Status>& status) const {
  if (!status) return reply_errno(status);
  const fuse_entry_param entry = entry_of(*status);
  fuse_reply_attr(request_, &entry.attr, kCacheSeconds);
}

spool::Handle* Request::handle(const fuse_file_info* info) const {
  if (info == nullptr) return nullptr;
  const std::lock_guard lock(session_.mutex);
  const auto found = session_.handles.find(info->fh);
  return found == session_.handles.end() ? nullptr : found->second.handle;
}

}  // namespace penstock::fuse
