#include "spool/mount/file_calls.h"

#include <fcntl.h>

#include "base/crash_point.h"
#include "spool/mount/node_stat.h"
#include "spool/queue/preconditions.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

/// From this size on, a write is worth the handing over of threads that lets the next one be read meanwhile.
constexpr size_t kOverlapBytes = 64 * kKiB;

/// Passes on the result of a change. A failure sticks to the handle, and puts the file in doubt.
Result<> note_result(DraftWriter& writer, Handle& handle, Result<> result) {
  if (must_wait(result)) return result;
  if (result) {
    handle.set_changed(true);
  } else if (result.error().code == EINTR) {
    // `(a & b &) >log`, and `a` is killed: `b` may write on.
    writer.doubt("its writer " + result.error().message);
  } else {
    handle.failure = result.error();
    writer.doubt("a write failed: " + result.error().message);
  }
  return result;
}

Result<> check_healthy(const Handle& handle) { return handle.failure ? fail(*handle.failure) : Result<>(); }

}  // namespace

Result<Handle*> FileCalls::resume_or_open(Call& call, Id node, Handles::Access access) {
  Handle* const left = call.bookmark.handle;
  if (left != nullptr && left->file->node == node) {
    call.bookmark.handle = nullptr;
    return left;
  }
  release_bookmarked(call);
  return TRY(parts_.handles.open(call, node, access)).release();
}

void FileCalls::release_bookmarked(Call& call) {
  if (call.bookmark.handle != nullptr) release(call, std::exchange(call.bookmark.handle, nullptr));
}

void FileCalls::end_call(Call& call) {
  release_bookmarked(call);
  call.bookmark = {};
}

void FileCalls::release_or_bookmark(Call& call, Handle* handle, const Result<>& result) {
  if (must_wait(result)) {
    call.bookmark.handle = handle;
  } else {
    release(call, handle);
  }
}

/// A read that waits for the peer has its page locked. The kernel drops the file's pages after an open, and
/// would wait for that one where no signal ends it.
Result<> FileCalls::await_other_readers(Call& call, Id node) {
  const Result<> waited = parts_.waiter.await(
      call, [&](Transaction& /*tx*/) REQUIRES(spool_lock) { return !parts_.remote.keeps_waiting(node); });
  return !waited && waited.error().code == ETIMEDOUT ? fail(EIO, "{}", waited.error().message) : waited;
}

Result<Handle*> FileCalls::open(Call& call, Id node, int flags) {
  if ((flags & O_TRUNC) != 0 || (flags & O_ACCMODE) != O_WRONLY) TRY(await_other_readers(call, node));
  const bool writes = (flags & O_TRUNC) != 0 || (flags & O_ACCMODE) != O_RDONLY;
  return open_and(call, node, writes ? Handles::Access::write : Handles::Access::read,
                  [&](Handle& handle) { return prepare(call, handle, flags); });
}

Result<Handle*> FileCalls::open_at_home(Call& call, Id node, RemoteBlocks::Wait wait) {
  return open_and(call, node, Handles::Access::read,
                  [&](const Handle& handle) { return parts_.handles.writer(call, handle).bring_home(wait); });
}

Result<Handle*> FileCalls::open_and(Call& call, Id node, Handles::Access access,
                                    const std::function<Result<>(Handle&)>& make_ready) {
  Handle* const handle = TRY(resume_or_open(call, node, access));
  const Result<> ready = make_ready(*handle);
  if (ready) return handle;
  release_or_bookmark(call, handle, ready);
  return fail(ready.error());
}

Result<> FileCalls::prepare(Call& call, Handle& handle, int flags) {
  DraftWriter writer = parts_.handles.writer(call, handle);
  if ((flags & O_TRUNC) != 0) {
    TRY(drop_privileges(call, *handle.file));
    TRY(writer.start_empty());
    handle.set_changed(true);
    return {};
  }
  const bool is_unread = TRY(parts_.ledger.transact([&](Transaction& tx) {
    const Node node = tx.nodes.get(handle.file->node);
    note_opening(tx, node, flags);
    return node.is_foreign && tx.versions.get(node.shown()).is_unread();
  }));
  // A writer may be about to replace what is lost.
  if ((flags & O_ACCMODE) == O_WRONLY || is_unread) return {};
  return writer.load();
}

Result<std::pair<Handle*, NodeStat>> FileCalls::create(Call& call, Id parent, std::string_view text,
                                                       uint32_t permissions, int flags) {
  const Id blob = parts_.ledger.ids().next();
  std::unique_ptr<Handle> writer;
  std::unique_ptr<Handle> reader;
  const auto open_handles = [&](Id node) REQUIRES(spool_lock) {
    writer =
        parts_.handles.add(node, true, {.draft = Draft{.version = blob, .blob = blob, .is_first = true}});
    writer->set_changed(true);
    writer->file->has_digests = true;
    writer->file->may_set_id = (permissions & (S_ISUID | S_ISGID)) != 0;
    if ((flags & O_ACCMODE) == O_RDONLY) reader = parts_.handles.add(node, false);
  };
  const Result<NodeStat> created = parts_.ledger.change([&](Transaction& tx) -> Result<NodeStat> {
    TRY(parts_.tree.check_free(tx, parent, text));
    Node node = new_node(tx, call, S_IFREG | (permissions & ALLPERMS));
    node.draft = blob;
    Name name = Tree::add(tx, parent, text, node);
    Versions::add(
        tx, {.id = blob, .node = node.id, .blob = blob, .reach = reach_of_creation(parts_.options, flags)});
    if ((flags & (O_ACCMODE | O_EXCL)) == (O_RDWR | O_EXCL) && (permissions & 077) == 0)
      name.state.made_like_temporary();
    parts_.planner.added(tx, std::move(name), node);
    tx.after_commit([&open_handles, id = node.id]() REQUIRES(spool_lock) { open_handles(id); });
    return NodeStat{node.id, node.attributes, node.ctime_ns, node.links, 0, 0, node.inode()};
  });
  if (!created) return fail(created.error());
  crash_point("spool.after_create");
  if (!reader) return std::pair(writer.release(), *created);
  // No writer will ever close it.
  parts_.handles.release(call, std::move(writer));
  return std::pair(reader.release(), *created);
}

Result<size_t> FileCalls::read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) {
  return parts_.handles.writer(call, handle).read(offset, out, handle.reads);
}

Result<Extent> FileCalls::find_data(Call& call, Handle& handle, uint64_t offset) {
  return parts_.handles.writer(call, handle).find_data(handle, offset);
}

/// The kernel does this itself only for writes that pass through its cache. The destination never has these
/// bits.
Result<> FileCalls::drop_privileges(const Call& call, OpenFile& file) {
  if (!file.may_set_id || call.user().uid == 0) return {};
  return parts_.ledger.change([&](Transaction& tx) {
    Node node = tx.nodes.get(file.node);
    uint32_t& mode = node.attributes.mode;
    // Without the group's right to execute, setgid gives a member of that nothing.
    const bool keeps_group = (mode & S_IXGRP) == 0 && call.user().gid == node.attributes.gid;
    mode &= ~(keeps_group ? S_ISUID : S_ISUID | S_ISGID);
    Tree::save(tx, node);
    parts_.kernel.note_changed(tx, node.id);
    tx.after_commit([&file, mode] { file.may_set_id = (mode & S_ISGID) != 0; });
  });
}

Result<> FileCalls::write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                          const std::function<void()>& accepted) {
  DraftWriter writer = parts_.handles.writer(call, handle);
  Result<> prepared = check_healthy(handle);
  if (prepared) prepared = drop_privileges(call, *handle.file);
  if (prepared) prepared = writer.prepare_write(offset, data);
  TRY(note_result(writer, handle, std::move(prepared)));
  handle.wrote = true;
  // A live file is delivered after the daemon's death too, and must then have each write that was answered.
  const bool is_live =
      !parts_.options.live.empty() &&
      parts_.ledger.transact([&](Transaction& tx) { return parts_.tree.is_live(tx, handle.file->node); })
          .value_or(true);
  if (!is_live) accepted();
  if (data.size() >= kOverlapBytes) call.step_aside();
  crash_point("spool.before_write");
  std::ignore = note_result(writer, handle, writer.write(offset, data));
  if (is_live) accepted();
  return {};
}

Result<> FileCalls::truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) {
  if (handle == nullptr || !handle->writable) {
    Handle* const own = TRY(resume_or_open(call, node, Handles::Access::write));
    Result<> result = truncate(call, node, own, size_bytes);
    release_or_bookmark(call, own, result);
    return result;
  }
  DraftWriter writer = parts_.handles.writer(call, *handle);
  TRY(check_healthy(*handle));
  TRY(drop_privileges(call, *handle->file));
  return note_result(writer, *handle, writer.truncate(size_bytes));
}

Result<> FileCalls::allocate(Call& call, Handle& handle, int mode, Extent range) {
  DraftWriter writer = parts_.handles.writer(call, handle);
  TRY(check_healthy(handle));
  TRY(drop_privileges(call, *handle.file));
  if (mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
    TRY(writer.punch_hole(range));
    return note_result(writer, handle, {});
  }
  if ((mode & ~FALLOC_FL_KEEP_SIZE) != 0) return fail(EOPNOTSUPP, "this kind of fallocate is not supported");
  // Programs use this call to ask, so a refusal is not a failed write.
  const uint64_t limit = parts_.account.limit_bytes();
  const bool fits = range.length <= (limit != 0 ? limit : free_disk_bytes(parts_.blobs.directory()));
  const Node node = TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<Node> {
    if (!fits && !parts_.space.can_overflow()) return fail(ENOSPC, "the spool is smaller than that");
    return parts_.open_files.live_node(tx, handle.file->node);
  }));
  if (mode != 0 || range.end() <= node.size_bytes) return {};
  TRY(writer.truncate(range.end()));
  return note_result(writer, handle, {});
}

Result<> FileCalls::flush(Call& call, Handle& handle, const Closer& closer) {
  if (!handle.writable) return {};
  if (!call.bookmark.delivering && !TRY(close_needs_delivery(call, handle, closer))) return {};
  Result<> delivered = deliver(call, handle);
  call.bookmark.delivering = must_wait(delivered);
  if (!call.bookmark.delivering) call.bookmark.delivery.reset();
  return delivered;
}

Result<bool> FileCalls::close_needs_delivery(Call& call, Handle& handle, const Closer& closer) {
  // Taking the content's lock is what waits for the writes that were answered early.
  DraftWriter writer = parts_.handles.writer(call, handle);
  crash_point("spool.at_close");
  if (handle.changed && !closer.ended_badly.empty() && (closer.involved || !handle.wrote))
    writer.doubt("its writer " + closer.ended_badly);
  TRY(check_healthy(handle));
  if (writer.draft() && writer.draft()->failure && handle.changed) return fail(*writer.draft()->failure);
  if (!parts_.options.deliver_on_close || !closer.opener || !handle.wrote || !closer.ended_badly.empty())
    return false;

  const SpoolLock lock(parts_.ledger.mutex());
  const bool can_be_sent = TRY(parts_.ledger.transact_locked([&](Transaction& tx) {
    const std::optional<Name> name = tx.names.oldest_of(handle.file->node);
    return name && !parts_.tree.is_withheld(tx, *name);
  }));
  if (!can_be_sent) return false;
  handle.wrote = false;
  handle.set_changed(false);
  parts_.ledger.mutex().signal_progress();
  return true;
}

Result<> FileCalls::deliver(Call& call, const Handle& handle) {
  const auto await = [&](const std::function<Result<bool>(Transaction&)>& check) -> Result<> {
    Result<> waited = parts_.waiter.await(call, check);
    if (waited || must_wait(waited) || waited.error().code == EINTR) return waited;
    return fail(EIO, "{}", waited.error().message);
  };
  const OpenFile& file = *handle.file;
  std::shared_ptr<DeliveryWait>& delivery = call.bookmark.delivery;
  while (!delivery) {
    // What another writer has begun is not this close's to seal.
    TRY(await([&](Transaction& /*tx*/) { return file.authors == 0; }));
    DraftWriter writer = parts_.handles.writer(call, handle);
    if (writer.draft() && !writer.draft()->doubt.empty())
      return fail(EIO, "it is held: {}", writer.draft()->doubt);
    if (file.authors != 0) continue;
    TRY(writer.close_draft(parts_.ledger.ids().next()));
    delivery = TRY(DeliveryWait::of_node(parts_.waits, file.node));
    call.bookmark.patience.reset();
  }
  TRY(await([&](Transaction& tx) REQUIRES(spool_lock) { return delivery->is_over(tx); }));
  return delivery->first_failure();
}

Result<> FileCalls::sync(Call& call, Handle& handle) {
  {
    DraftWriter writer = parts_.handles.writer(call, handle);
    TRY(check_healthy(handle));
    TRY(writer.sync());
  }
  call.step_aside();
  return parts_.ledger.sync();
}

void FileCalls::release(Call& call, Handle* released) {
  parts_.handles.release(call, std::unique_ptr<Handle>(released));
}

void FileCalls::abandon(Call& call, Handle* handle, const std::string& reason) {
  if (handle->writable) {
    DraftWriter writer = parts_.handles.writer(call, *handle);
    if (handle->changed) writer.doubt(reason);
  }
  release(call, handle);
}

}  // namespace penstock::spool
