#include "spool/mount/destination_files.h"

#include <fcntl.h>

namespace penstock::spool {

Result<> DestinationFiles::prepare_creation(Call& call, Id parent, std::string_view text) {
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    TRY(parts_.overlay.adopt(tx, parent));
    const std::optional<Name> name = tx.names.child(parent, text);
    if (name && parts_.overlay.is_masked(tx, *name)) TRY(parts_.overlay.evict(tx, *name));
    tx.after_commit([&]() REQUIRES(spool_lock) {
      parts_.foreign.note_absent(parent, text);
      call.is_blind = parts_.creations.note_creation(call, parent, text);
    });
    return {};
  });
}

Result<std::pair<Handle*, NodeStat>> DestinationFiles::create(Call& call, Id parent, std::string_view text,
                                                              uint32_t permissions, int flags) {
  TRY(prepare_creation(call, parent, text));
  return parts_.own.create(call, parent, text, permissions, flags);
}

/// ESTALE has the kernel look the path up again, and check the rights and the size that it finds then.
Result<> DestinationFiles::prepare(Call& call, Id node, Use use) {
  if (call.bookmark.looks && call.bookmark.looks->prepared.contains(node)) return {};
  const Found found = TRY(parts_.lookups.confirm(call, node));
  if (found.doubt && found.doubt->code == EACCES) return fail(*found.doubt);
  // A reader can go on with a file that grows all the time, and would never get in otherwise.
  if (found.has_changed_rights || (found.has_changed_content && use == Use::changing))
    return fail(ESTALE, "it has changed at the destination");
  TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    if (found.has_changed_content) parts_.kernel.note_changed(tx, node);
    if (found.doubt && use != Use::replacing && parts_.remote.fingerprint_of(tx, node))
      return fail(EIO, "{}", found.doubt->message);
    return use == Use::reading ? Result<>() : prepare_change(tx, call, found);
  }));
  if (call.can_park()) Looks::of(call).prepared.insert(node);
  return {};
}

Result<> DestinationFiles::prepare_change(Transaction& tx, const Call& call, const Found& found) {
  const ForeignNode* const foreign = parts_.foreign.find(found.node);
  const std::optional<Sighting> seen = foreign != nullptr ? foreign->seen : found.seen;
  // The ledger counts the links of its own files, and a removal on its way may be that of another.
  if (seen && parts_.links.of(tx, *seen) > 1 &&
      (foreign != nullptr || tx.nodes.get(found.node).is_foreign || is_drained(tx)))
    return fail(EPERM, "a file with several hard links cannot be changed");
  TRY(parts_.overlay.adopt(tx, found.node));
  // A change is delivered as the file's owner, and a receiver that keeps owners does nothing as root.
  std::optional<Node> node = tx.nodes.find(found.node);
  if (!node || !node->is_foreign || node->attributes.uid != 0 || !seen || seen->has_stand_in_owner) return {};
  node->attributes.uid = call.user().uid;
  Tree::save(tx, *node);
  return {};
}

Result<Handle*> DestinationFiles::open(Call& call, Id node, int flags) {
  const bool truncates = (flags & O_TRUNC) != 0;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  TRY(prepare(call, node, truncates ? Use::replacing : writes ? Use::changing : Use::reading));
  {
    const SpoolLock lock(parts_.ledger.mutex());
    if (parts_.foreign.find(node) != nullptr) return parts_.handles.add(node, false).release();
  }
  return parts_.own.open(call, node, flags);
}

Result<std::optional<Fingerprint>> DestinationFiles::fingerprint_of(const Handle& handle) {
  if (handle.file->has_digests) return std::nullopt;
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    std::optional<Fingerprint> found = parts_.remote.fingerprint_of(tx, handle.file->node);
    handle.file->has_digests = !found;
    return found;
  });
}

Result<> DestinationFiles::learn_digests(Call& call, const Handle& handle) {
  return TRY(fingerprint_of(handle)) ? parts_.remote.learn_digests(call, handle.file->node) : Result<>();
}

Result<size_t> DestinationFiles::read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) {
  if (const std::optional<Fingerprint> file = TRY(fingerprint_of(handle)))
    return parts_.remote.read(call, handle, *file, offset, out);
  Result<size_t> count = parts_.own.read(call, handle, offset, out);
  if (count || count.error().code != ESTALE) return count;
  // Even if what is there has its size and time, the next open is to get that.
  TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    for (const Name& name : tx.names.of(handle.file->node)) {
      if (parts_.overlay.is_settled(tx, name)) Tree::set_standing(tx, name.id, Standing::refuted);
    }
  }));
  return count;
}

Result<Extent> DestinationFiles::find_data(Call& call, Handle& handle, uint64_t offset) {
  const std::optional<Fingerprint> file = TRY(fingerprint_of(handle));
  return file ? parts_.remote.find_data(call, handle, *file, offset)
              : parts_.own.find_data(call, handle, offset);
}

Result<> DestinationFiles::write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                                 const std::function<void()>& accepted) {
  TRY(learn_digests(call, handle));
  return parts_.own.write(call, handle, offset, data, accepted);
}

Result<> DestinationFiles::truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) {
  if (handle == nullptr || !handle->writable)
    TRY(prepare(call, node, size_bytes == 0 ? Use::replacing : Use::changing));
  if (size_bytes > 0) TRY(parts_.remote.learn_digests(call, node));
  return parts_.own.truncate(call, node, handle, size_bytes);
}

Result<> DestinationFiles::allocate(Call& call, Handle& handle, int mode, Extent range) {
  TRY(learn_digests(call, handle));
  return parts_.own.allocate(call, handle, mode, range);
}

Result<> DestinationFiles::sync(Call& call, Handle& handle) {
  {
    const SpoolLock lock(parts_.ledger.mutex());
    if (parts_.foreign.find(handle.file->node) != nullptr) return {};
  }
  return parts_.own.sync(call, handle);
}

}  // namespace penstock::spool
