#include "spool/content/handles.h"

#include <utility>

namespace penstock::spool {
namespace {

/// An open that finds this many threads waiting for the file's content does not add its own. After a restart
/// the first reader checks the whole file, and the other ranks of its job come meanwhile.
constexpr size_t kMostContenders = 8;

}  // namespace

Result<std::unique_ptr<Handle>> Handles::open(Call& call, Id node_id, Access access) {
  const bool writable = access != Access::read;
  const SpoolLock lock(ledger_.mutex());
  while (const OpenFile* const file = open_files_.find(node_id)) {
    // The previous writer's version must be sealed before a new writer can touch it.
    if ((!writable || file->closed_at == 0) && file->contenders < kMostContenders) break;
    TRY(waiter_.pause(call));
  }
  bool may_set_id = false;
  TRY(ledger_.transact_locked([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    const Node node = TRY(open_files_.live_node(tx, node_id));
    if (!node.is_regular()) return fail(EISDIR, "not a regular file");
    if (access == Access::seal && open_files_.has_writer(node_id))
      return fail(EBUSY, "the file is open for writing. Try again when it is closed.");
    if (access == Access::write && node.links > 1)
      return fail(EPERM, "a file with several hard links cannot be changed");
    may_set_id = (node.attributes.mode & (S_ISUID | S_ISGID)) != 0;
    return check_not_being_put(tx, node);
  }));
  std::unique_ptr<Handle> handle = add(node_id, writable);
  handle->file->may_set_id = may_set_id;
  return handle;
}

std::unique_ptr<Handle> Handles::add(Id node, bool writable, FileContent content) {
  std::shared_ptr<OpenFile>& file = open_files_.files_[node];
  if (!file) {
    file = std::make_shared<OpenFile>(node, std::move(content));
    retention_.pin(node);
  }
  ++file->handles;
  if (writable) ++file->writers;
  return std::make_unique<Handle>(Handle{.file = file, .writable = writable});
}

void Handles::release(Call& call, std::unique_ptr<Handle> handle) {
  if (handle->writable) release_writer(call, *handle);
  OpenFile& file = *handle->file;
  const SpoolLock lock(ledger_.mutex());
  --file.handles;
  if (handle->is_chores) {
    --file.chores;
  }
  if (file.handles > 0 || !file.unrecorded.empty()) return;
  open_files_.files_.erase(file.node);
  writer_parts_.mover.remote.forget(file.node);
  const bool has_kept_something = retention_.unpin(file.node);
  // Whatever this fails to free is freed at the next start.
  if (has_kept_something)
    std::ignore = ledger_.transact_locked([&](Transaction& tx) { tx.touch(file.node); });
}

void Handles::release_writer(Call& call, Handle& handle) {
  OpenFile& file = *handle.file;
  SpoolLock lock(ledger_.mutex());
  --file.writers;
  // From here on `wait` counts the file as closed, however long the seal takes.
  const Id closed_at = file.writers == 0 ? ledger_.ids().next() : 0;
  if (closed_at != 0) file.closed_at = closed_at;
  lock.unlock();

  DraftWriter content = writer(call, handle);
  handle.set_changed(false);
  const Result<> closed = closed_at != 0 ? content.close_draft(closed_at) : Result<>();
  const SpoolLock again(ledger_.mutex());
  if (!closed) file.unrecorded = closed.error().message;
  if (closed_at != 0) file.closed_at = 0;
  ledger_.mutex().signal_progress();
}

Result<> Handles::with_file(Call& call, Id node, const std::function<Result<>(const Handle&)>& work) {
  SpoolLock lock(ledger_.mutex());
  std::unique_ptr<Handle> handle = add(node, false);
  handle->is_chores = true;
  ++handle->file->chores;
  lock.unlock();
  Result<> done = work(*handle);
  release(call, std::move(handle));
  return done;
}

Result<> Handles::seal_held(Call& call, Id node) {
  std::unique_ptr<Handle> handle = TRY(open(call, node, Access::seal));
  Result<> result = writer(call, *handle).seal_held();
  release(call, std::move(handle));
  return result;
}

Result<> Handles::sync_content(Call& call, Id node) {
  std::unique_ptr<Handle> handle = TRY(open(call, node, Access::read));
  Result<> result = writer(call, *handle).sync();
  release(call, std::move(handle));
  return result;
}

}  // namespace penstock::spool
