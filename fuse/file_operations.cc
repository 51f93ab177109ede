// The requests about open files.

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/units.h"
#include "fuse/process.h"
#include "fuse/request.h"

namespace penstock::fuse {
namespace {

/// Beyond this many processes writing through one handle, each closer is taken to be one of them.
constexpr size_t kMostWriters = 1024;
constexpr uint64_t kLongReadBytes = 128 * kMiB;
constexpr uint64_t kDropStepBytes = 8 * kMiB;

void remember(const Request& request, spool::Id node, spool::Handle* handle, fuse_file_info* info) {
  const int access = info->flags & O_ACCMODE;
  OpenHandle open{
      .handle = handle, .node = node, .readable = access != O_WRONLY, .writable = access != O_RDONLY};
  if (open.writable) {
    open.latest_thread = request.thread();
    open.opener = process_of(request.thread());
  }
  MountState& state = request.state();
  const Lock lock(state.mutex);
  // Skipping the page cache saves a copy, but rules out shared mappings; those need read access anyway. With
  // a reader it costs more than it saves (see write_file), and a log is likely to get one.
  open.direct = !open.readable && (info->flags & O_APPEND) == 0 && !state.readers.contains(node);
  if (open.readable) {
    Readers& readers = state.readers[node];
    ++readers.count;
    if (open.writable) ++readers.writable;
  }
  info->direct_io = open.direct;
  // `echo x >> log` must not wait for the page of a reader who waits for the peer.
  info->keep_cache = !open.readable;
  info->fh = state.next_handle++;
  state.handles.emplace(info->fh, std::move(open));
}

spool::Handle* forget(const Request& request, const fuse_file_info* info) {
  MountState& state = request.state();
  const Lock lock(state.mutex);
  const OpenHandle open = std::move(state.handles.extract(info->fh).mapped());
  if (open.readable) {
    Readers& readers = state.readers.at(open.node);
    if (open.writable) --readers.writable;
    if (--readers.count == 0) state.readers.erase(open.node);
  }
  return open.handle;
}

/// Those whose cached pages a write through this handle leaves stale.
Readers bypassed_readers(const Request& request, const fuse_file_info* info) {
  MountState& state = request.state();
  const Lock lock(state.mutex);
  const OpenHandle& open = state.handles.at(info->fh);
  const auto found = state.readers.find(open.node);
  return open.direct && found != state.readers.end() ? found->second : Readers();
}

/// A thread's process must be looked up while the thread lives: another may be the one that closes.
void note_writer(const Request& request, const fuse_file_info* info) {
  MountState& state = request.state();
  const Lock lock(state.mutex);
  OpenHandle& open = state.handles.at(info->fh);
  if (std::exchange(open.latest_thread, request.thread()) == request.thread()) return;
  if (open.writers.size() < kMostWriters) open.writers.insert(process_of(request.thread()));
}

spool::Closer closer_of(const Request& request, const fuse_file_info* info) {
  MountState& state = request.state();
  const Lock lock(state.mutex);
  const OpenHandle& open = state.handles.at(info->fh);
  if (!open.writable) return {};
  const pid_t process = process_of(request.thread());
  const bool opener = process == open.opener;
  const bool involved = opener || open.writers.contains(process) || open.writers.size() >= kMostWriters;
  return {describe_ill_end(exit_status_of(request.thread()),
                           involved && request.file_system().holds_on_failed_exit()),
          involved, opener};
}

void open_file(Request& request, fuse_ino_t node, fuse_file_info info) {
  const Result<spool::Handle*> handle = request.files().open(request, node, info.flags);
  if (!handle) {
    request.reply_errno(handle);
    return;
  }
  remember(request, node, *handle, &info);
  if (fuse_reply_open(request.raw(), &info) != 0)
    request.files().abandon(request, forget(request, &info), "its open was interrupted");
}

void create_file(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  Request request(req);
  const auto created = request.files().create(request, parent, name, mode, info->flags);
  if (!created) {
    request.reply_errno(created);
    return;
  }
  remember(request, created->second.node, created->first, info);
  const fuse_entry_param entry = entry_of(created->second);
  if (fuse_reply_create(req, &entry, info) != 0)
    request.files().abandon(request, forget(request, info), "its open was interrupted");
}

/// What a reader that goes on and on has left far behind, now and then. Keeping it would push everything else
/// out of the cache, and take fresh memory for each page.
Extent left_behind(const Request& request, const fuse_file_info* info, Extent read) {
  MountState& state = request.state();
  const Lock lock(state.mutex);
  OpenHandle& open = state.handles.at(info->fh);
  Extent& run = open.read_in_order;
  run = read.offset == run.end() ? Extent{run.offset, run.length + read.length} : read;
  const bool is_due =
      run.length >= kLongReadBytes && read.end() / kDropStepBytes > read.offset / kDropStepBytes;
  if (!is_due || state.readers.at(open.node).writable > 0) return {};
  return {round_down(read.end(), kDropStepBytes) - 2 * kDropStepBytes, kDropStepBytes};
}

void read_file(Request& request, fuse_ino_t node, size_t size, off_t offset, fuse_file_info info) {
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(size);
  const Result<size_t> count =
      request.files().read(request, *request.handle(&info), offset, {buffer.get(), size});
  if (!count) {
    request.reply_errno(count);
    return;
  }
  const Extent cold = left_behind(request, &info, {static_cast<uint64_t>(offset), *count});
  fuse_reply_buf(request.raw(), reinterpret_cast<const char*>(buffer.get()), *count);
  KernelCache& cache = *request.state().cache;
  if (cold.length == 0 || cache.is_crowded()) return;
  request.step_aside();
  cache.drop_pages(node, cold);
}

/// `program >log & tail -f log`: Linux 6.1 leaves the reader's pages as they are when a write bypasses them,
/// and later kernels drop them only before it, so that a read can bring the old bytes back. So while there is
/// a reader, the pages are dropped after the write, and only then is it answered.
void write_file(Request& request, fuse_ino_t node, std::string_view data, off_t offset, fuse_file_info info) {
  note_writer(request, &info);
  request.appends = (info.flags & O_APPEND) != 0;
  KernelCache& cache = *request.state().cache;
  const auto drop_pages = [&] {
    request.step_aside();
    cache.drop_pages(node, {static_cast<uint64_t>(offset), data.size()});
  };
  const Readers readers = bypassed_readers(request, &info);
  if (readers.count > 0 && cache.is_crowded()) {
    request.wait();
    return;
  }
  // A page that was changed through a mapping would otherwise be written over this write.
  if (readers.writable > 0) drop_pages();

  bool answered = false;
  const Result<> taken = request.files().write(request, *request.handle(&info), offset, bytes_of(data), [&] {
    // The reads of whoever opens the file after this moment wait for the write.
    answered = bypassed_readers(request, &info).count == 0;
    if (answered) fuse_reply_write(request.raw(), data.size());
  });
  if (!taken) {
    request.reply_errno(taken);
    return;
  }
  if (answered) return;
  drop_pages();
  fuse_reply_write(request.raw(), data.size());
}

void seek_in_file(Request& request, fuse_ino_t node, off_t offset, int whence, fuse_file_info info) {
  MountState& state = request.state();
  Lock lock(state.mutex);
  const auto readers = state.readers.find(node);
  const bool may_be_mapped = readers != state.readers.end() && readers->second.writable > 0;
  lock.unlock();
  // What a program has stored through a mapping is no hole, though the spool has yet to get it.
  if (may_be_mapped && state.cache->is_crowded()) {
    request.wait();
    return;
  }
  if (may_be_mapped) {
    request.step_aside();
    state.cache->drop_pages(node, {0, 0});
  }
  const auto from = static_cast<uint64_t>(offset);
  const Result<Extent> data = request.files().find_data(request, *request.handle(&info), from);
  if (!data) {
    request.reply_errno(data);
  } else if (data->length == 0 && (whence == SEEK_DATA || from >= data->offset)) {
    fuse_reply_err(request.raw(), ENXIO);
  } else {
    const uint64_t hole = data->offset == from ? data->end() : from;
    fuse_reply_lseek(request.raw(), static_cast<off_t>(whence == SEEK_DATA ? data->offset : hole));
  }
}

void flush_file(Request& request, fuse_file_info info) {
  // Who closes matters only until the delivery begins.
  const spool::Closer closer = request.bookmark.delivering ? spool::Closer() : closer_of(request, &info);
  request.reply_errno(request.files().flush(request, *request.handle(&info), closer));
}

void allocate_range(Request& request, int mode, Extent range, fuse_file_info info) {
  request.reply_errno(request.files().allocate(request, *request.handle(&info), mode, range));
}

void release_file(fuse_req_t req, fuse_ino_t /*node*/, fuse_file_info* info) {
  Request request(req);
  // In this order await_closes() finds the handle, and the kernel its file, until the spool knows of the
  // close.
  request.files().release(request, request.handle(info));
  forget(request, info);
  fuse_reply_err(req, 0);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = [](fuse_req_t req, fuse_ino_t node, fuse_file_info* info) {
    serve(req, open_file, node, *info);
  };
  operations.create = create_file;
  operations.read = [](fuse_req_t req, fuse_ino_t node, size_t size, off_t offset, fuse_file_info* info) {
    serve(req, read_file, node, size, offset, *info);
  };
  operations.write = [](fuse_req_t req, fuse_ino_t node, const char* data, size_t size, off_t offset,
                        fuse_file_info* info) { serve(req, write_file, node, {data, size}, offset, *info); };
  operations.lseek = [](fuse_req_t req, fuse_ino_t node, off_t offset, int whence, fuse_file_info* info) {
    serve(req, seek_in_file, node, offset, whence, *info);
  };
  operations.release = release_file;
  operations.flush = [](fuse_req_t req, fuse_ino_t /*node*/, fuse_file_info* info) {
    serve(req, flush_file, *info);
  };
  operations.fsync = [](fuse_req_t req, fuse_ino_t /*node*/, int /*data_only*/, fuse_file_info* info) {
    Request request(req);
    request.reply_errno(request.files().sync(request, *request.handle(info)));
  };
  operations.fallocate = [](fuse_req_t req, fuse_ino_t /*node*/, int mode, off_t offset, off_t length,
                            fuse_file_info* info) {
    serve(req, allocate_range, mode, {static_cast<uint64_t>(offset), static_cast<uint64_t>(length)}, *info);
  };
}

}  // namespace penstock::fuse
