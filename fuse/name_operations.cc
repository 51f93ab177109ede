// The requests about names and attributes. Those left out (extended attributes, locks, ioctl) answer
// ENOSYS, upon which the kernel gives the usual errno or does the work itself.

#include <sys/statvfs.h>

#include <cstdio>

#include "base/clock.h"
#include "base/path.h"
#include "fuse/request.h"

namespace penstock::fuse {
namespace {

spool::AttributeChange change_of(const struct stat& attr, int to_set) {
  const auto when = [&](int flag, auto value) {
    return (to_set & flag) != 0 ? std::optional(value) : std::nullopt;
  };
  const auto time = [&](int now_flag, const timespec& given) {
    return (to_set & now_flag) != 0 ? wall_time_ns() : to_ns(given);
  };
  return {.permissions = when(FUSE_SET_ATTR_MODE, attr.st_mode),
          .uid = when(FUSE_SET_ATTR_UID, attr.st_uid),
          .gid = when(FUSE_SET_ATTR_GID, attr.st_gid),
          .atime_ns = when(FUSE_SET_ATTR_ATIME, time(FUSE_SET_ATTR_ATIME_NOW, attr.st_atim)),
          .mtime_ns = when(FUSE_SET_ATTR_MTIME, time(FUSE_SET_ATTR_MTIME_NOW, attr.st_mtim))};
}

void set_attributes(Request& request, fuse_ino_t node, struct stat attr, int to_set,
                    std::optional<fuse_file_info> info) {
  if ((to_set & FUSE_SET_ATTR_SIZE) != 0) {
    const Result<> truncated =
        request.files().truncate(request, node, info ? request.handle(&*info) : nullptr, attr.st_size);
    if (!truncated) {
      request.reply_errno(truncated);
      return;
    }
    // The truncation has set the time, and may be sealed with it already.
    if ((to_set & FUSE_SET_ATTR_MTIME_NOW) != 0) to_set &= ~FUSE_SET_ATTR_MTIME;
  }
  request.reply_attributes(request.file_system().set_attributes(request, node, change_of(attr, to_set)));
}

void make_node(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode, dev_t /*device*/) {
  Request request(req);
  if (S_ISFIFO(mode) || S_ISSOCK(mode)) {
    request.reply_entry(request.file_system().make(request, parent, name, mode, ""));
    return;
  }
  if (!S_ISREG(mode)) {
    request.reply_entry(fail(EPERM, "no devices"));
    return;
  }
  const auto created = request.files().create(request, parent, name, mode, O_WRONLY | O_EXCL);
  if (!created) {
    request.reply_errno(created);
    return;
  }
  request.files().release(request, created->first);
  request.reply_entry(created->second);
}

void link_name(Request& request, fuse_ino_t node, fuse_ino_t parent, std::string_view name) {
  request.reply_entry(request.file_system().link(request, node, parent, name));
}

void remove_name(Request& request, fuse_ino_t parent, std::string_view name) {
  request.reply_errno(request.file_system().remove(request, parent, name));
}

void rename_name(Request& request, fuse_ino_t parent, std::string_view name, fuse_ino_t new_parent,
                 std::string_view new_name, unsigned flags) {
  if ((flags & ~RENAME_NOREPLACE) != 0) {
    request.reply_entry(fail(EINVAL, "no exchange or whiteout"));
    return;
  }
  request.reply_errno(request.file_system().rename(request, parent, name, new_parent, new_name, flags == 0));
}

void look_up(Request& request, fuse_ino_t parent, std::string_view name) {
  request.reply_entry(request.file_system().lookup(request, parent, name));
}

void get_attributes(Request& request, fuse_ino_t node) {
  request.reply_attributes(request.file_system().stat(request, node));
}

void read_link(Request& request, fuse_ino_t node) {
  const Result<std::string> target = request.file_system().read_link(request, node);
  if (!target) {
    request.reply_errno(target);
    return;
  }
  fuse_reply_readlink(request.raw(), target->c_str());
}

void close_listing(MountState& state, uint64_t handle) {
  Lock lock(state.mutex);
  const auto listing = state.listings.extract(handle);
  lock.unlock();
}

void open_directory(fuse_req_t req, fuse_ino_t node, fuse_file_info* info) {
  MountState& state = Request(req).state();
  {
    const Lock lock(state.mutex);
    info->fh = state.next_handle++;
    state.listings.emplace(info->fh, state.file_system.list(node));
  }
  if (fuse_reply_open(req, info) != 0) close_listing(state, info->fh);
}

void read_directory(Request& request, uint64_t handle, size_t size, off_t position) {
  constexpr size_t kLeastEntryBytes = 32;
  fuse_req_t req = request.raw();
  Lock lock(request.state().mutex);
  spool::Listing& listing = *request.state().listings.at(handle);
  lock.unlock();
  const auto entries = listing.read(request, position, size / kLeastEntryBytes);
  if (!entries) {
    request.reply_errno(entries);
    return;
  }
  std::vector<char> buffer(size);
  size_t used = 0;
  for (const spool::DirectoryEntry& entry : *entries) {
    struct stat attr{};
    attr.st_ino = entry.inode;
    attr.st_mode = entry.mode;
    const size_t needed = fuse_add_direntry(req, buffer.data() + used, size - used, entry.name.c_str(), &attr,
                                            static_cast<off_t>(entry.position));
    if (needed > size - used) break;
    used += needed;
  }
  fuse_reply_buf(req, buffer.data(), used);
}

void report_usage(fuse_req_t req, fuse_ino_t /*node*/) {
  constexpr uint64_t kUnit = 4096;
  const spool::Usage usage = Request(req).file_system().usage();
  struct statvfs result{};
  result.f_bsize = result.f_frsize = kUnit;
  result.f_blocks = (usage.used_bytes + usage.free_bytes) / kUnit;
  result.f_bfree = result.f_bavail = usage.free_bytes / kUnit;
  result.f_namemax = kMaxNameBytes;
  fuse_reply_statfs(req, &result);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = [](fuse_req_t req, fuse_ino_t parent, const char* name) {
    serve(req, look_up, parent, name);
  };
  operations.forget = [](fuse_req_t req, fuse_ino_t node, uint64_t lookups) {
    Request(req).file_system().forget(node, lookups);
    fuse_reply_none(req);
  };
  operations.getattr = [](fuse_req_t req, fuse_ino_t node, fuse_file_info* /*info*/) {
    serve(req, get_attributes, node);
  };
  operations.mkdir = [](fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode) {
    Request request(req);
    request.reply_entry(request.file_system().make(request, parent, name, S_IFDIR | (mode & ALLPERMS), ""));
  };
  operations.symlink = [](fuse_req_t req, const char* target, fuse_ino_t parent, const char* name) {
    Request request(req);
    request.reply_entry(request.file_system().make(request, parent, name, S_IFLNK | ACCESSPERMS, target));
  };
  operations.link = [](fuse_req_t req, fuse_ino_t node, fuse_ino_t parent, const char* name) {
    serve(req, link_name, node, parent, name);
  };
  operations.fsyncdir = [](fuse_req_t req, fuse_ino_t /*node*/, int /*data_only*/, fuse_file_info* /*info*/) {
    Request request(req);
    request.reply_errno(request.file_system().sync(request));
  };
  operations.setattr = [](fuse_req_t req, fuse_ino_t node, struct stat* attr, int to_set,
                          fuse_file_info* info) {
    serve(req, set_attributes, node, *attr, to_set, info != nullptr ? std::optional(*info) : std::nullopt);
  };
  operations.mknod = make_node;
  operations.unlink = [](fuse_req_t req, fuse_ino_t parent, const char* name) {
    serve(req, remove_name, parent, name);
  };
  operations.rmdir = operations.unlink;
  operations.rename = [](fuse_req_t req, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
                         const char* new_name, unsigned flags) {
    serve(req, rename_name, parent, name, new_parent, new_name, flags);
  };
  operations.readlink = [](fuse_req_t req, fuse_ino_t node) { serve(req, read_link, node); };
  operations.opendir = open_directory;
  operations.readdir = [](fuse_req_t req, fuse_ino_t /*node*/, size_t size, off_t position,
                          fuse_file_info* info) { serve(req, read_directory, info->fh, size, position); };
  operations.releasedir = [](fuse_req_t req, fuse_ino_t /*node*/, fuse_file_info* info) {
    close_listing(Request(req).state(), info->fh);
    fuse_reply_err(req, 0);
  };
  operations.statfs = report_usage;
}

}  // namespace penstock::fuse
