// The half of DraftWriter that decides what becomes of a draft.

#include <utility>

#include "base/crash_point.h"
#include "base/log.h"
#include "base/text.h"
#include "spool/content/draft_writer.h"
#include "spool/names/hidden_names.h"
#include "spool/store/versions.h"

namespace penstock::spool {

void DraftWriter::doubt(const std::string& reason) {
  if (!draft_ || !draft_->doubt.empty()) return;
  const auto is_live = [this](Transaction& tx) { return parts_.tree.is_live(tx, file_.node); };
  if (!draft_->failure && parts_.ledger.transact(is_live).value_or(false)) return;
  draft_->doubt = reason;
  // If this cannot be recorded the draft is held all the same, at its close or at the next start.
  std::ignore = parts_.ledger.change([&](Transaction& tx) { Versions::hold(tx, draft_->version, reason); });
}

Result<> DraftWriter::sync_draft() {
  if (draft_->failure) return fail(*draft_->failure);
  draft_->must_be_durable = true;
  if (!draft_->has_unsynced) return {};
  call_.step_aside();
  const auto sync_data = [this]() -> Result<> {
    if (draft_->slot) return parts_.packs.sync(draft_->slot.pack);
    TRY(give_own_file());
    return parts_.blobs.sync(content_.data->get());
  };
  if (const Result<> synced = sync_data(); !synced) return spoil(synced.error());
  draft_->has_unsynced = false;
  return {};
}

Result<> DraftWriter::sync() {
  const Version shown = TRY(parts_.ledger.transact(
      [&](Transaction& tx) { return tx.versions.get(tx.nodes.get(file_.node).shown()); }));
  if (shown.status == VersionStatus::lost) return fail(EIO, "{}", shown.cause);
  if (draft_) {
    TRY(sync_draft());
  } else if (shown.slot) {
    call_.step_aside();
    TRY(parts_.packs.sync(shown.slot.pack));
  } else if (shown.blob != 0 && shown.size_bytes > 0) {
    call_.step_aside();
    TRY(parts_.blobs.sync(TRY(parts_.blobs.open(shown.blob, O_RDONLY)).get()));
  }
  return parts_.ledger.transact([&](Transaction& tx) { Versions::mark_synced(tx, shown.id); });
}

Result<> DraftWriter::close_draft(Id change_id) {
  if (!draft_) return {};
  crash_point("spool.before_seal");
  std::optional<Checksum> checksum;
  if (!draft_->failure) {
    if (!draft_->in_order) call_.step_aside();
    Result<Checksum> finished = draft_->hasher.finish(content_.data ? content_.data->get() : -1);
    if (finished) checksum = std::move(*finished);
    // An error here holds the draft, which is all that a close can do about it.
    if (!finished) std::ignore = spoil(finished.error());
  }
  if (!draft_->is_first) {
    // `echo 1 > f; sync f; echo 2 > f`: after a power cut f must be one of the two.
    draft_->must_be_durable |= TRY(parts_.ledger.transact([&](Transaction& tx) {
      const std::optional<Version> previous = tx.versions.find(tx.nodes.get(file_.node).sealed);
      return previous && previous->synced && !previous->is_delivered();
    }));
  }
  if (draft_->must_be_durable && !sync_draft()) checksum.reset();
  TRY(record_close(std::move(checksum), change_id));
  crash_point("spool.after_seal");
  draft_.reset();
  return {};
}

Result<> DraftWriter::send_so_far() {
  TRY(close_draft(parts_.ledger.ids().next()));
  TRY(parts_.ledger.transact([&](Transaction& tx) {
    for (const Name& name : tx.names.of(file_.node)) parts_.planner.enqueue(tx, name.id);
  }));
  // Or it would count as delivered. Its last writer may have let go already, and waits to seal it.
  return start_draft();
}

Result<> DraftWriter::seal_held() {
  const std::optional<Version> held = TRY(parts_.ledger.transact(
      [&](Transaction& tx) { return tx.versions.find(tx.nodes.get(file_.node).draft); }));
  if (!held) return {};
  if (held->status == VersionStatus::lost) return fail(EIO, "{}", held->cause);
  TRY(load());
  TRY(held->slot && !draft_ ? reopen_in_pack(held->slot) : start_draft());
  draft_->doubt.clear();
  // A person has just decided on these bytes, and may not have others.
  TRY(sync_draft());
  return close_draft(parts_.ledger.ids().next());
}

Result<> DraftWriter::record_close(std::optional<Checksum> checksum, Id change_id) {
  Versions::Closing closing{.size_bytes = content_.data_bytes,
                            .blob_bytes = draft_->blob_bytes,
                            .slot = draft_->slot,
                            .checksum = std::move(checksum),
                            .synced = draft_->must_be_durable,
                            .doubt = draft_->doubt};
  return parts_.ledger.change([&](Transaction& tx) REQUIRES(spool_lock) -> Result<> {
    Node node = TRY(parts_.open_files.live_node(tx, file_.node));
    closing.mtime_ns = node.attributes.mtime_ns;
    closing.reach = draft_->overwriting.extend(tx.versions.get(draft_->version).reach);
    Versions::close(tx, draft_->version, closing);
    if (!draft_->is_first) Versions::set_blob_bytes(tx, draft_->blob, draft_->blob_bytes);

    node.size_bytes = closing.size_bytes;
    if (closing.doubt.empty()) {
      node.sealed = std::exchange(node.draft, 0);
      node.is_foreign = false;
    }
    Tree::save(tx, node);
    if (closing.doubt.empty()) {
      parts_.planner.sealed(tx, node, change_id);
    } else if (const std::optional<std::string> path = parts_.tree.any_path_of(tx, node.id)) {
      Tree::note_missing(tx, node.id, change_id);
      if (tx.versions.get(draft_->version).status != VersionStatus::lost)
        log::warning("{} is held: {}", printable(shown_path(tx, *path)), closing.doubt);
    }
    tx.after_commit([this]() REQUIRES(spool_lock) {
      file_.size_bytes.reset();
      file_.modified_ns.reset();
      file_.unrecorded.clear();
    });
    return {};
  });
}

}  // namespace penstock::spool
