// The part of DraftWriter for a draft that has no file of its own.

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "spool/content/draft_writer.h"

namespace penstock::spool {

bool DraftWriter::can_pack(Extent range) const {
  return draft_ && !draft_->failure && !draft_->must_be_durable && !content_.data &&
         range.offset == content_.data_bytes && range.length > 0 && range.end() <= Packs::kMostBlobBytes;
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

Result<Fd> DraftWriter::copy_out_of_pack() {
  const std::shared_ptr<const Fd> pack = TRY(parts_.packs.open(draft_->slot.pack));
  const Extent range{draft_->slot.offset, content_.data_bytes};
  if (!draft_->must_be_durable) return parts_.blobs.create_copy(draft_->blob, pack->get(), range);
  // `echo 1 >&3; sync f; echo 2 >&3`: after a power cut, half a copy must not stand for the synced slot.
  call_.step_aside();
  const Id scratch = parts_.ledger.ids().next();
  Fd file = TRY(parts_.blobs.create_copy(scratch, pack->get(), range));
  Result<> done = sync_fd(file.get());
  if (done) done = parts_.blobs.rename_durably(scratch, draft_->blob);
  if (done) return file;
  parts_.blobs.unlink(scratch);
  return fail(done.error());
}

Result<> DraftWriter::give_own_file() {
  if (content_.data) return {};
  const PackSlot slot = draft_->slot;
  content_.data =
      std::make_shared<const Fd>(TRY(slot ? copy_out_of_pack() : parts_.blobs.create(draft_->blob)));
  // Punching out a slot is slow, so that is left to the next round if there is room to have the bytes twice.
  const auto has_room = [this] {
    const SpoolLock lock(parts_.ledger.mutex());
    return parts_.account.try_reserve(draft_->blob_bytes);
  };
  if (slot && has_room()) {
    free_slot(*draft_);
  } else if (slot && !parts_.packs.retract(slot)) {
    parts_.packs.release(slot.pack, {{draft_->blob, slot, content_.data_bytes}});
  }
  draft_->slot = {};
  return {};
}

/// Reopens a held version where it lies, so that `publish` needs no space. It must not be written to.
Result<> DraftWriter::reopen_in_pack(const PackSlot& slot) {
  std::vector<std::byte> bytes(content_.data_bytes);
  TRY(read_at(content_.data->get(), bytes, slot.offset));
  std::optional<Checksum> checksum;
  draft_ = TRY(record_draft(checksum, 0));
  draft_->slot = slot;
  if (checksum) {
    draft_->hasher = FileHasher(*checksum);
  } else {
    draft_->hasher.write(0, bytes);
  }
  content_.data.reset();
  content_.borrowed_at.reset();
  return {};
}

void DraftWriter::free_slot(const Draft& draft) {
  if (!draft.must_be_durable && parts_.packs.retract(draft.slot)) {
    parts_.space.correct(draft.blob_bytes, 0);
    return;
  }
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.account.add_garbage({draft.blob, draft.blob_bytes, draft.slot});
}

}  // namespace penstock::spool
