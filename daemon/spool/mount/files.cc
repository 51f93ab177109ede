#include "base/crash_point.h"
#include "spool/admin/wait.h"
#include "spool/api/file_system.h"
#include "spool/content/draft_writer.h"
#include "spool/content/fetch_back.h"
#include "spool/mount/node_stat.h"

namespace penstock::spool {
namespace {

/// From this size on, a write is worth the handing over of threads that lets the next one be read meanwhile.
constexpr size_t kOverlapBytes = 64 * kKiB;

/// An open that finds this many threads waiting for the file's content lock does not add its own. After a
/// restart the first reader checks the whole file, and the other ranks of its job come meanwhile.
constexpr size_t kMostContenders = 8;

/// Under the spool's lock.
std::unique_ptr<Handle> new_handle(Core& core, Id node, bool writable) {
  std::shared_ptr<OpenFile>& file = core.open_files[node];
  if (!file) {
    file = std::make_shared<OpenFile>(node);
    core.store.pin(node);
  }
  ++file->handles;
  if (writable) ++file->writers;
  return std::make_unique<Handle>(Handle{.file = file, .writable = writable});
}

/// Passes on the result of a change. A failure sticks to the handle, and puts the file in doubt.
Result<> note_result(DraftWriter& editor, Handle& handle, Result<> result) {
  if (must_wait(result)) return result;
  if (result) {
    handle.set_changed(true);
  } else if (result.error().code == EINTR) {
    // `(a & b &) >log`, and `a` is killed: `b` may write on.
    editor.doubt("its writer " + result.error().message);
  } else {
    handle.failure = result.error();
    editor.doubt("a write failed: " + result.error().message);
  }
  return result;
}

Result<> check_healthy(const Handle& handle) { return handle.failure ? fail(*handle.failure) : Result<>(); }

}  // namespace

Result<std::unique_ptr<Handle>> Files::attach(Call& call, Id id, Access access) {
  const bool writable = access != Access::read;
  std::unique_lock lock(core_.mutex);
  const auto is_busy = [&] {
    const OpenFile* const file = core_.find_open(id);
    // The previous writer's version must be sealed before a new writer can touch it.
    return file != nullptr && ((writable && file->closing_since != 0) || file->contenders >= kMostContenders);
  };
  while (is_busy()) TRY(core_.pause(call, lock));
  const auto check = [&]() -> Result<> {
    const Node node = TRY(core_.live_node(id));
    if (!node.is_regular()) return fail(EISDIR, "not a regular file");
    const OpenFile* const file = core_.find_open(id);
    if (access == Access::seal && file != nullptr && file->writers > 0) {
      return fail(EBUSY, "the file is open for writing. Try again when it is closed.");
    }
    if (access == Access::write && node.links > 1)
      return fail(EPERM, "a file with several hard links cannot be changed");
    return check_not_being_put(core_, node);
  };
  TRY(core_.transact_locked(check));
  return new_handle(core_, id, writable);
}

Result<std::unique_ptr<Handle>> Files::reattach(Call& call, Id id, Access access) {
  if (call.bookmark.handle != nullptr && call.bookmark.handle->file->node == id)
    return std::unique_ptr<Handle>(std::exchange(call.bookmark.handle, nullptr));
  release_bookmarked(call);
  return attach(call, id, access);
}

void Files::release_bookmarked(Call& call) {
  call.bookmark.fetch.reset();
  if (call.bookmark.handle != nullptr) release(call, std::exchange(call.bookmark.handle, nullptr));
}

void Files::end_call(Call& call) {
  release_bookmarked(call);
  call.bookmark = {};
}

void Files::release_or_bookmark(Call& call, Handle* handle, const Result<>& result) {
  if (must_wait(result)) {
    call.bookmark.handle = handle;
  } else {
    release(call, handle);
  }
}

Result<Handle*> Files::open(Call& call, Id node, int flags) {
  const bool truncates = (flags & O_TRUNC) != 0;
  std::unique_ptr<Handle> handle =
      TRY(reattach(call, node, truncates || (flags & O_ACCMODE) != O_RDONLY ? Access::write : Access::read));
  Result<> ready;
  {
    DraftWriter editor(core_, call, handle->file);
    if (truncates) {
      ready = editor.start_empty();
      handle->set_changed(ready.has_value());
    } else {
      ready = core_.transact([&] { note_opening(core_.rows, core_.rows.get<Node>(node), flags); });
    }
    if (ready && !truncates && (flags & O_ACCMODE) != O_WRONLY) {
      // Only open can return ESTALE for certain: a read may be the page cache's. A writer can wait until it
      // writes.
      ready = load_content(core_, call, editor.file());
    }
  }
  if (ready) return handle.release();
  release_or_bookmark(call, handle.release(), ready);
  return fail(ready.error());
}

Result<std::pair<Handle*, NodeStat>> Files::create(Call& call, Id parent, std::string_view text,
                                                   uint32_t permissions, int flags) {
  BlobStock::Blob empty = TRY(core_.stock.take());
  const Id blob = empty.id;
  auto data = std::make_shared<const Fd>(std::move(empty.data));
  crash_point("spool.after_blob");
  std::unique_ptr<Handle> handle;
  const Result<NodeStat> status = core_.change([&]() -> Result<NodeStat> {
    Node node = new_node(call, S_IFREG | (permissions & ALLPERMS));
    node.draft = blob;
    node.state = FileState::writing;
    Name name = TRY(core_.tree.add(parent, text, node));
    core_.rows.insert(Version{.id = blob, .node = node.id, .blob = blob, .reach = reach_of_creation(flags)});
    name.made_like_temporary =
        (flags & (O_ACCMODE | O_EXCL)) == (O_RDWR | O_EXCL) && (permissions & 077) == 0;
    core_.planner.added(name, node);
    core_.ledger->after_commit([&, id = node.id] {
      handle = new_handle(core_, id, true);
      handle->set_changed(true);
      handle->file->data = data;
      handle->file->draft.emplace(Draft{.version = blob, .blob = blob});
    });
    return NodeStat{node.id, node.attributes, node.ctime_ns, node.links};
  });
  if (!status) {
    core_.store.unlink_blob(blob);
    return fail(status.error());
  }
  crash_point("spool.after_create");
  if ((flags & O_ACCMODE) != O_RDONLY) return std::pair(handle.release(), *status);
  // No writer will ever close it.
  std::unique_lock lock(core_.mutex);
  std::unique_ptr<Handle> reader = new_handle(core_, status->node, false);
  lock.unlock();
  release(call, handle.release());
  return std::pair(reader.release(), *status);
}

Result<size_t> Files::read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) {
  return DraftWriter(core_, call, handle.file).read(offset, out);
}

Result<> Files::write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                      const std::function<void()>& accepted) {
  DraftWriter editor(core_, call, handle.file);
  TRY(note_result(editor, handle,
                  handle.failure ? check_healthy(handle) : editor.prepare_write({offset, data.size()})));
  handle.wrote = true;
  accepted();
  if (data.size() >= kOverlapBytes) call.step_aside();
  crash_point("spool.before_write");
  std::ignore = note_result(editor, handle, editor.write(offset, data));
  return {};
}

Result<> Files::truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) {
  if (handle == nullptr || !handle->writable) {
    Handle* const own = TRY(reattach(call, node, Access::write)).release();
    Result<> result = truncate(call, node, own, size_bytes);
    release_or_bookmark(call, own, result);
    return result;
  }
  DraftWriter editor(core_, call, handle->file);
  TRY(check_healthy(*handle));
  const bool is_empty_draft =
      editor.file().draft && editor.file().data_bytes == 0 && editor.file().draft->doubt.empty();
  Result<> result = size_bytes == 0 && !is_empty_draft ? editor.start_empty() : editor.resize(size_bytes);
  return note_result(editor, *handle, std::move(result));
}

Result<> Files::allocate(Call& call, Handle& handle, int mode, Extent range) {
  DraftWriter editor(core_, call, handle.file);
  TRY(check_healthy(handle));
  if (mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
    TRY(editor.punch_hole(range));
    return note_result(editor, handle, {});
  }
  if ((mode & ~FALLOC_FL_KEEP_SIZE) != 0) return fail(EOPNOTSUPP, "this kind of fallocate is not supported");
  // Programs use this call to ask, so a refusal is not a failed write.
  const uint64_t limit = core_.options.limit_bytes;
  if (range.length > (limit != 0 ? limit : free_disk_bytes(core_.store.directory()))) {
    return fail(ENOSPC, "the spool is smaller than that");
  }
  const uint64_t size_bytes =
      TRY(core_.transact([&] { return core_.live_node(handle.file->node); })).size_bytes;
  if (mode != 0 || range.end() <= size_bytes) return {};
  TRY(editor.resize(range.end()));
  return note_result(editor, handle, {});
}

Result<> Files::flush(Call& call, Handle& handle, const Closer& closer) {
  if (!handle.writable) return {};
  if (!call.bookmark.delivering) {
    // Taking the lock is what waits for the writes that were answered early.
    DraftWriter editor(core_, call, handle.file);
    crash_point("spool.at_close");
    if (handle.changed && !closer.ended_badly.empty() && (closer.involved || !handle.wrote)) {
      editor.doubt("its writer " + closer.ended_badly);
    }
    TRY(check_healthy(handle));
    const std::optional<Draft>& draft = editor.file().draft;
    if (draft && draft->failure && handle.changed) return fail(*draft->failure);
    if (!core_.options.deliver_on_close || !closer.opener || !handle.wrote || !closer.ended_badly.empty())
      return {};

    const bool withheld = TRY(core_.transact([&]() -> Result<bool> {
      const std::optional<std::string> path = core_.tree.any_path_of(handle.file->node);
      return !path || core_.tree.is_withheld(*path);
    }));
    if (withheld) return {};
    handle.wrote = false;
    handle.set_changed(false);
    core_.progressed.notify_all();
  }
  Result<> delivered = deliver(call, handle.file);
  call.bookmark.delivering = must_wait(delivered);
  if (!call.bookmark.delivering) call.bookmark.delivery.reset();
  return delivered;
}

Result<> Files::deliver(Call& call, const std::shared_ptr<OpenFile>& file) {
  const auto await = [&](const std::function<Result<bool>()>& check) -> Result<> {
    Result<> waited = core_.await(call, check);
    if (waited || must_wait(waited) || waited.error().code == EINTR) return waited;
    return fail(EIO, "{}", waited.error().message);
  };
  std::shared_ptr<Delivery>& delivery = call.bookmark.delivery;
  while (!delivery) {
    // What another writer has begun is not this close's to seal.
    TRY(await([&]() -> Result<bool> { return file->authors == 0; }));
    DraftWriter editor(core_, call, file);
    if (file->draft && !file->draft->doubt.empty()) return fail(EIO, "it is held: {}", file->draft->doubt);
    if (file->authors != 0) continue;
    TRY(editor.close_draft(core_.ledger->next_id()));
    delivery = TRY(Delivery::of_node(core_, file->node));
    call.bookmark.stall.reset();
  }
  TRY(await([&] { return delivery->is_over(); }));
  return delivery->first_failure();
}

Result<> Files::sync(Call& call, Handle& handle) {
  {
    DraftWriter editor(core_, call, handle.file);
    TRY(check_healthy(handle));
    TRY(editor.sync());
  }
  call.step_aside();
  return core_.ledger->sync();
}

void Files::release(Call& call, Handle* released) {
  const std::unique_ptr<Handle> handle(released);
  OpenFile& file = *handle->file;
  std::unique_lock lock(core_.mutex);
  if (handle->writable) {
    // From here on `wait` counts the file as closed, however long the seal takes.
    const Id since = --file.writers == 0 ? file.closing_since = core_.ledger->next_id() : 0;
    lock.unlock();
    DraftWriter editor(core_, call, handle->file);
    handle->set_changed(false);
    const Result<> closed = since != 0 ? editor.close_draft(since) : Result<>();
    lock.lock();
    if (!closed) file.unrecorded = closed.error().message;
    if (since != 0) file.closing_since = 0;
    core_.progressed.notify_all();
  }
  if (--file.handles > 0 || !file.unrecorded.empty()) return;
  core_.open_files.erase(file.node);
  core_.store.unpin(file.node);
  // Whatever this fails to free is freed at the next start.
  const auto let_go = [&] {
    const std::optional<Node> node = core_.rows.find<Node>(file.node);
    const auto sealed = node ? core_.rows.find<Version>(node->sealed) : std::nullopt;
    if (node && node->links > 0 && (!sealed || sealed->delivered_ns == 0 || sealed->blob == 0)) return;
    core_.planner.refresh(file.node);
    core_.alarm.ring_within({});
  };
  std::ignore = core_.transact_locked(let_go);
}

void Files::abandon(Call& call, Handle* handle, const std::string& reason) {
  if (handle->writable) {
    DraftWriter editor(core_, call, handle->file);
    if (handle->changed) editor.doubt(reason);
  }
  release(call, handle);
}

Result<> Files::vouch_for(Call& call, Id node) {
  Handle* const handle = TRY(attach(call, node, Access::seal)).release();
  Result<> result = DraftWriter(core_, call, handle->file).seal_held();
  release(call, handle);
  return result;
}

Result<> Files::with_content(Call& call, Id node, const std::function<Result<>()>& action) {
  Handle* const handle = TRY(open(call, node, O_RDONLY));
  Result<> result = action();
  release(call, handle);
  return result;
}

Result<> Files::sync_content(Call& call, Id node) {
  Handle* const handle = TRY(attach(call, node, Access::read)).release();
  Result<> result = DraftWriter(core_, call, handle->file).sync();
  release(call, handle);
  return result;
}

}  // namespace penstock::spool
