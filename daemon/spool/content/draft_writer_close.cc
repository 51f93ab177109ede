// The half of DraftWriter that decides what becomes of a draft.

#include "base/crash_point.h"
#include "base/log.h"
#include "base/text.h"
#include "spool/content/draft_writer.h"

namespace penstock::spool {

void DraftWriter::doubt(const std::string& reason) {
  if (!draft_ || !draft_->doubt.empty()) return;
  draft_->doubt = reason;
  // If this cannot be recorded the draft is held all the same, at its close or at the next start.
  [[maybe_unused]] const Result<> recorded = core_.change([&] {
    auto version = core_.rows.get<Version>(draft_->version);
    version.cause = reason;
    core_.rows.update(version);
    core_.planner.refresh(version.node);
  });
}

Result<> DraftWriter::sync_draft() {
  if (draft_->failure) return fail(*draft_->failure);
  draft_->must_be_durable = true;
  if (!draft_->has_unsynced) return {};
  call_.step_aside();
  if (const Result<> synced = core_.store.sync_blob(file_->data->get()); !synced)
    return spoil(synced.error());
  draft_->has_unsynced = false;
  return {};
}

Result<> DraftWriter::sync() {
  const Version shown = TRY(core_.transact([&]() -> Result<Version> {
    const auto node = core_.rows.get<Node>(file_->node);
    return core_.rows.get<Version>(node.draft != 0 ? node.draft : node.sealed);
  }));
  if (shown.status == VersionStatus::lost) return fail(EIO, "{}", shown.cause);
  if (draft_) {
    TRY(sync_draft());
  } else if (shown.blob != 0) {
    call_.step_aside();
    TRY(core_.store.sync_blob(TRY(core_.store.open_blob(shown.blob, O_RDONLY)).get()));
  }
  return core_.transact([&]() -> Result<> {
    auto version = core_.rows.get<Version>(shown.id);
    if (!std::exchange(version.synced, true)) core_.rows.update(version);
    return {};
  });
}

Result<> DraftWriter::close_draft(Id since) {
  if (!draft_) return {};
  crash_point("spool.before_seal");
  std::optional<Checksum> checksum;
  if (!draft_->failure) {
    if (!draft_->in_order) call_.step_aside();
    Result<Checksum> finished = draft_->hasher.finish(file_->data->get());
    if (finished) checksum = std::move(*finished);
    // An error here holds the draft, which is all that a close can do about it.
    if (!finished) std::ignore = spoil(finished.error());
  }
  TRY(core_.transact([&] {
    const std::optional<Version> previous =
        core_.rows.find<Version>(core_.rows.get<Node>(file_->node).sealed);
    draft_->must_be_durable |= previous && previous->synced && previous->delivered_ns == 0;
  }));
  if (draft_->must_be_durable && !sync_draft()) checksum.reset();
  TRY(record_close(checksum, since));
  crash_point("spool.after_seal");
  draft_.reset();
  return {};
}

Result<> DraftWriter::seal_held() {
  const bool is_held =
      TRY(core_.transact([&]() -> Result<bool> { return core_.rows.get<Node>(file_->node).draft != 0; }));
  if (!is_held) return {};
  TRY(start_draft());
  draft_->doubt.clear();
  // A person has just decided on these bytes, and may not have others.
  TRY(sync_draft());
  return close_draft(core_.ledger->next_id());
}

Result<> DraftWriter::record_close(const std::optional<Checksum>& checksum, Id since) {
  const bool clean = draft_->doubt.empty();
  return core_.change([&]() -> Result<> {
    Node node = TRY(core_.live_node(file_->node));
    auto version = core_.rows.get<Version>(draft_->version);
    version.status = clean ? VersionStatus::sealed : VersionStatus::draft;
    version.size_bytes = node.size_bytes = file_->data_bytes;
    version.blob_bytes = draft_->blob_bytes;
    version.digest = checksum ? std::optional(checksum->digest()) : std::nullopt;
    version.mtime_ns = node.attributes.mtime_ns;
    version.synced = draft_->must_be_durable;
    version.cause = draft_->doubt;
    version.reach = draft_->overwriting.extend(version.reach);
    core_.rows.update(version);
    if (checksum) core_.rows.set_blocks(version, *checksum);
    if (version.blob != version.id || node.sealed != 0)
      core_.rows.set_blob_bytes(version.blob, version.blob_bytes);

    if (clean) node.sealed = std::exchange(node.draft, 0);
    core_.rows.update(node);
    if (clean) core_.planner.sealed(node, since);
    core_.planner.refresh(node.id);
    if (const auto path = clean ? std::nullopt : core_.tree.any_path_of(node.id)) {
      log::warning("{} is held: {}", printable(*path), version.cause);
    }
    core_.ledger->after_commit([this] {
      file_->size_bytes.reset();
      file_->modified_ns.reset();
      file_->unrecorded.clear();
    });
    return {};
  });
}

}  // namespace penstock::spool
