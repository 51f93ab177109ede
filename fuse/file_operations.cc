// The requests about open files.

#include <memory>

#include "fuse/process.h"
#include "fuse/session.h"

namespace penstock::fuse {
namespace {

/// Beyond this many processes writing through one handle, each closer is taken to be one of them.
constexpr size_t kMostWriters = 1024;

void remember(const Request& request, spool::Id node, spool::Handle* handle, fuse_file_info* info) {
  const bool writable = (info->flags & O_ACCMODE) != O_RDONLY;
  // Skipping the page cache saves a copy, but rules out shared mappings; those need read access anyway.
  info->direct_io = (info->flags & O_ACCMODE) == O_WRONLY;
  OpenHandle open{.handle = handle, .node = node, .writable = writable};
  if (writable) open.opener = process_of(open.latest_thread = request.thread());
  Session& session = request.session();
  const std::lock_guard lock(session.mutex);
  info->fh = session.next_handle++;
  session.handles.emplace(info->fh, std::move(open));
}

spool::Handle* forget(const Request& request, const fuse_file_info* info) {
  const std::lock_guard lock(request.session().mutex);
  return request.session().handles.extract(info->fh).mapped().handle;
}

/// A thread's process must be looked up while the thread lives: another may be the one that closes.
void note_writer(const Request& request, const fuse_file_info* info) {
  const std::lock_guard lock(request.session().mutex);
  OpenHandle& open = request.session().handles.at(info->fh);
  if (std::exchange(open.latest_thread, request.thread()) == request.thread()) return;
  if (open.writers.size() < kMostWriters) open.writers.insert(process_of(request.thread()));
}

spool::Closer closer_of(const Request& request, const fuse_file_info* info) {
  const std::lock_guard lock(request.session().mutex);
  const OpenHandle& open = request.session().handles.at(info->fh);
  if (!open.writable) return {};
  const pid_t process = process_of(request.thread());
  const bool opener = process == open.opener;
  const bool involved = opener || open.writers.contains(process) || open.writers.size() >= kMostWriters;
  return {describe_ill_end(exit_status_of(request.thread()),
                           involved && request.file_system().holds_on_failed_exit()),
          involved, opener};
}

void open_file(fuse_req_t req, fuse_ino_t node, fuse_file_info* info) {
  Request request(req);
  const Result<spool::Handle*> handle = request.files().open(request, node, info->flags);
  if (!handle) return request.reply_errno(handle);
  remember(request, node, *handle, info);
  if (fuse_reply_open(req, info) != 0)
    request.files().abandon(request, forget(request, info), "its open was interrupted");
}

void create_file(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  Request request(req);
  const auto created = request.files().create(request, parent, name, mode, info->flags);
  if (!created) return request.reply_errno(created);
  remember(request, created->second.node, created->first, info);
  const fuse_entry_param entry = entry_of(created->second);
  if (fuse_reply_create(req, &entry, info) != 0)
    request.files().abandon(request, forget(request, info), "its open was interrupted");
}

void read_file(fuse_req_t req, fuse_ino_t /*node*/, size_t size, off_t offset, fuse_file_info* info) {
  Request request(req);
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(size);
  const Result<size_t> count =
      request.files().read(request, *request.handle(info), offset, {buffer.get(), size});
  if (!count) return request.reply_errno(count);
  fuse_reply_buf(req, reinterpret_cast<const char*>(buffer.get()), *count);
}

void write_file(fuse_req_t req, fuse_ino_t /*node*/, const char* data, size_t size, off_t offset,
                fuse_file_info* info) {
  Request request(req);
  note_writer(request, info);
  const Result<> taken = request.files().write(request, *request.handle(info), offset, bytes_of({data, size}),
                                               [&] { fuse_reply_write(req, size); });
  if (!taken) request.reply_errno(taken);
}

void release_file(fuse_req_t req, fuse_ino_t /*node*/, fuse_file_info* info) {
  Request request(req);
  // In this order a barrier finds the handle, and the kernel its file, until the spool knows of the close.
  request.files().release(request, request.handle(info));
  forget(request, info);
  fuse_reply_err(req, 0);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = open_file;
  operations.create = create_file;
  operations.read = read_file;
  operations.write = write_file;
  operations.release = release_file;
  operations.flush = [](fuse_req_t req, fuse_ino_t /*node*/, fuse_file_info* info) {
    Request request(req);
    request.reply_errno(request.files().flush(request, *request.handle(info), closer_of(request, info)));
  };
  operations.fsync = [](fuse_req_t req, fuse_ino_t /*node*/, int /*data_only*/, fuse_file_info* info) {
    Request request(req);
    request.reply_errno(request.files().sync(request, *request.handle(info)));
  };
  operations.fallocate = [](fuse_req_t req, fuse_ino_t /*node*/, int mode, off_t offset, off_t length,
                            fuse_file_info* info) {
    Request request(req);
    const Extent range{static_cast<uint64_t>(offset), static_cast<uint64_t>(length)};
    request.reply_errno(request.files().allocate(request, *request.handle(info), mode, range));
  };
}

}  // namespace penstock::fuse
