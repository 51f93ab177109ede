// The part of DraftWriter for a draft that has no file of its own.

#include <memory>
#include <utility>

#include "spool/content/draft_writer.h"

namespace penstock::spool {

bool DraftWriter::can_pack(Extent range) const {
  return draft_ && !draft_->failure && !content_.data && range.offset == content_.data_bytes &&
         range.length > 0 && range.end() <= Packs::kMostBlobBytes;
}

/// Returns false if another blob has come behind it.
Result<bool> DraftWriter::write_to_pack(Bytes data) {
  const uint64_t offset = content_.data_bytes;
  const uint64_t bytes = round_up(offset + data.size(), kPageBytes) - draft_->blob_bytes;
  TRY(parts_.space.reserve(call_, bytes));
  Packs::Record record{draft_->blob, draft_->slot, offset};
  Result<bool> appended = parts_.packs.append(record, data);
  if (!appended.value_or(false)) {
    parts_.space.correct(bytes, 0);
    return appended;
  }
  draft_->slot = record.slot;
  draft_->blob_bytes += bytes;
  note_written(offset, data);
  show_change(content_.data_bytes);
  return true;
}

/// Punching out a slot is slow, so a write leaves that to the next round, and waits for space to hold the
/// bytes twice meanwhile. An fsync or a read must not fail for want of space, and frees the slot itself.
Result<> DraftWriter::give_own_file(bool may_wait) {
  if (content_.data) return {};
  const PackSlot slot = draft_->slot;
  const bool frees_later = may_wait && slot && !parts_.packs.is_last(slot);
  if (frees_later) TRY(parts_.space.reserve(call_, draft_->blob_bytes));
  const auto copy = [&]() -> Result<Fd> {
    if (!slot) return parts_.blobs.create(draft_->blob);
    return parts_.blobs.create_copy(draft_->blob, TRY(parts_.packs.open(slot.pack))->get(),
                                    {slot.offset, content_.data_bytes});
  };
  Result<Fd> file = copy();
  if (!file) {
    if (frees_later) parts_.space.correct(draft_->blob_bytes, 0);
    return fail(file.error());
  }
  content_.data = std::make_shared<const Fd>(std::move(*file));
  if (frees_later) {
    free_slot(*draft_);
  } else if (slot && !parts_.packs.retract(slot)) {
    parts_.packs.release(slot.pack, {{draft_->blob, slot, content_.data_bytes}});
  }
  draft_->slot = {};
  return {};
}

void DraftWriter::free_slot(const Draft& draft) {
  if (parts_.packs.retract(draft.slot)) {
    parts_.space.correct(draft.blob_bytes, 0);
    return;
  }
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.account.add_garbage({draft.blob, draft.blob_bytes, draft.slot});
}

}  // namespace penstock::spool
