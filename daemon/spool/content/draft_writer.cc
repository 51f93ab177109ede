#include "spool/content/draft_writer.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

/// A write does not look back further than this for finished blocks, lest it crawl through a huge hole.
constexpr uint64_t kCatchUpBlocks = 1 << 16;

/// Copying or freeing more than this takes long enough to let other requests by.
constexpr uint64_t kLongWorkBytes = kMiB;

/// Fills `out` only if that needs no disk.
bool read_from_cache(int fd, MutableBytes out, uint64_t offset) {
  const iovec all{out.data(), out.size()};
  return ::preadv2(fd, &all, 1, static_cast<off_t>(offset), RWF_NOWAIT) == std::ssize(out);
}

Extent pages_of(Extent range) {
  const uint64_t start = round_down(range.offset, kPageBytes);
  return {start, round_up(range.end(), kPageBytes) - start};
}

Result<> copy_data(int from, int to, uint64_t size_bytes) {
  if (::ftruncate(to, static_cast<off_t>(size_bytes)) != 0)
    return fail_errno("cannot make a file in the spool");
  for (const Extent& data : TRY(find_data(from, size_bytes))) TRY(copy_range(from, to, data));
  return {};
}

/// A version lets go of its blob once it is delivered.
uint64_t shared_bytes_of(Transaction& tx, const Draft& draft) {
  uint64_t bytes = 0;
  for (const Version& other : tx.versions.with_blob(draft.blob)) {
    if (other.id != draft.version) bytes = std::max(bytes, other.size_bytes);
  }
  return bytes;
}

}  // namespace

Result<> DraftWriter::start_empty() {
  const Id blob = parts_.ledger.ids().next();
  TRY(parts_.ledger.change([&](Transaction& tx) {
    if (draft_) Versions::set_blob_bytes(tx, draft_->blob, draft_->blob_bytes);
    Node node = tx.nodes.get(file_.node);
    Planner::drafting(tx, node);
    Versions::add(tx, {.id = blob, .node = node.id, .blob = blob});
    node.draft = blob;
    node.size_bytes = 0;
    node.attributes.mtime_ns = tx.now_ns();
    node.ctime_ns = tx.now_ns();
    Tree::save(tx, node);
    tx.after_commit([this]() REQUIRES(spool_lock) {
      file_.size_bytes.reset();
      file_.modified_ns.reset();
    });
  }));
  if (draft_ && draft_->slot) {
    // Its version gives the space back once, and its slot will again.
    parts_.space.correct(0, draft_->blob_bytes);
    free_slot(*draft_);
  }
  content_.unload();
  draft_.emplace(Draft{.version = blob, .blob = blob, .must_be_durable = draft_ && draft_->must_be_durable});
  return {};
}

/// Continues a held draft, or starts one that shares the blob of the sealed version. Gives the checksum of
/// what it goes on from, if that is known. With `new_blob`, the draft gets that copy instead.
Result<Draft> DraftWriter::record_draft(std::optional<Checksum>& checksum, Id new_blob) {
  const SpoolLock lock(parts_.ledger.mutex());
  Draft draft = TRY(parts_.ledger.change_locked([&](Transaction& tx) {
    Node node = tx.nodes.get(file_.node);
    const Version shown = tx.versions.get(node.shown());
    if (shown.digest) checksum = tx.versions.checksum_of(shown);
    const bool is_held = node.draft != 0;
    const Id blob = new_blob != 0 ? new_blob : shown.blob;
    if (is_held) {
      Versions::reopen(tx, shown.id);
      if (new_blob != 0) {
        Versions::set_blob(tx, shown.id, new_blob);
        parts_.retention.release(tx, {shown.blob, shown.blob_bytes, shown.slot});
      }
    } else {
      Planner::drafting(tx, node);
      node.draft = tx.next_id();
      Versions::add(tx, {.id = node.draft,
                         .node = node.id,
                         .blob = blob,
                         .blob_bytes = shown.blob_bytes,
                         .size_bytes = shown.size_bytes,
                         .reach = reach_of_continuation(shown)});
      Versions::inherit_away(tx, node.draft, shown);
      Tree::save(tx, node);
    }
    return Draft{.version = node.draft,
                 .blob = blob,
                 .blob_bytes = shown.blob_bytes,
                 .must_be_durable = is_held && shown.synced,
                 .doubt = shown.cause,
                 .next_block_ahead = shown.size_bytes / kBlockBytes};
  }));
  // Only with that commit has a delivered version given up the blob. If this fails, all of it counts as
  // shared.
  draft.shared_bytes =
      parts_.ledger.transact_locked([&](Transaction& tx) { return shared_bytes_of(tx, draft); })
          .value_or(content_.data_bytes);
  return draft;
}

Result<Draft> DraftWriter::record_draft_in_new_blob(std::optional<Checksum>& checksum) {
  const uint64_t bytes = round_up(content_.data_bytes, kPageBytes);
  TRY(parts_.space.reserve(call_, bytes));
  const Id blob = parts_.ledger.ids().next();
  const auto record = [&]() -> Result<Draft> {
    Fd file = TRY(parts_.blobs.create_copy(blob, content_.data->get(),
                                           {content_.borrowed_at.value_or(0), content_.data_bytes}));
    // A held draft gives up its old blob, which may be on the disk by now.
    if (TRY(is_held()) && bytes > 0) TRY(parts_.blobs.sync(file.get()));
    Draft draft = TRY(record_draft(checksum, blob));
    draft.blob_bytes = bytes;
    content_.data = std::make_shared<const Fd>(std::move(file));
    content_.borrowed_at.reset();
    return draft;
  };
  Result<Draft> draft = record();
  if (draft) return draft;
  parts_.blobs.unlink(blob);
  parts_.space.correct(bytes, 0);
  return draft;
}

Result<bool> DraftWriter::is_held() {
  return parts_.ledger.transact([&](Transaction& tx) { return tx.nodes.get(file_.node).draft != 0; });
}

Result<> DraftWriter::load() {
  if (draft_) return {};
  return parts_.loader.load(call_, locked_);
}

/// Makes the version that the mount shows fit to go on from.
Result<> DraftWriter::prepare_origin(Extent change) {
  TRY(load());
  TRY(mover_.prepare_change(change));
  TRY(mover_.give_blob());
  if (content_.away_until == 0) return {};
  // The receiver builds on the file under the name that the change goes to, and hard links have several.
  const bool can_build_on_it = TRY(parts_.ledger.transact([&](Transaction& tx) {
    const Node node = tx.nodes.get(file_.node);
    return node.draft != 0 || (node.links <= 1 && tx.meta().capabilities.has(Capability::blocks));
  }));
  return can_build_on_it ? Result<>() : mover_.bring_all_home(RemoteBlocks::Wait::until_stall_timeout);
}

/// Leaves the file with a draft that has a file of its own.
Result<> DraftWriter::start_draft(Extent change) {
  if (draft_ && draft_->failure) return fail(*draft_->failure);
  if (draft_) return give_own_file();
  TRY(prepare_origin(change));
  std::optional<Checksum> checksum;
  if (content_.borrowed_at) {
    draft_ = TRY(record_draft_in_new_blob(checksum));
  } else {
    draft_ = TRY(record_draft(checksum, 0));
  }
  if (!checksum) {
    call_.step_aside();
    Result<Checksum> found =
        parts_.loader.checksum_of(content_.data->get(), draft_->version, content_.data_bytes);
    if (!found) return spoil(found.error());
    checksum = std::move(*found);
  }
  draft_->hasher = FileHasher(*checksum);
  // A discarded draft may have left bytes behind the end.
  if (Blobs::length_of(content_.data->get()) > content_.data_bytes) {
    if (::ftruncate(content_.data->get(), static_cast<off_t>(content_.data_bytes)) != 0) {
      return spoil(fail_errno("cannot truncate in the spool").value());
    }
    account();
  }
  return {};
}

/// `pages` are those that the change will fill.
Result<> DraftWriter::make_writable(Extent range, Extent pages) {
  TRY(start_draft(range));
  if (range.offset < draft_->shared_bytes) TRY(unshare());
  if (range.offset < content_.data_bytes) draft_->in_order = false;
  TRY(mover_.prepare_change(range, pages));
  const Result<> intact = draft_->hasher.check_before_change(content_.data->get(), range);
  if (intact) return {};
  return spoil({EIO, "its copy in the spool is damaged: " + intact.error().message});
}

/// Call it once nothing can make the change wait any more: these very blocks may make its room by leaving.
void DraftWriter::withdraw(Extent range) {
  if (range.offset >= round_up(content_.data_bytes, kBlockBytes)) return;
  const SpoolLock lock(parts_.ledger.mutex());
  parts_.streams.withdraw(draft_->version, range);
}

/// Gives the draft a blob of its own: by a copy, or by the delivery of the versions that share it.
Result<> DraftWriter::unshare() {
  const auto is_shared = [this](Transaction& tx) {
    draft_->shared_bytes = shared_bytes_of(tx, *draft_);
    return draft_->shared_bytes > 0;
  };
  Result<> reserved;
  if (TRY(parts_.ledger.transact(is_shared)))
    reserved = parts_.space.reserve(call_, draft_->blob_bytes, is_shared);
  if (draft_->shared_bytes == 0) {
    // Their receipts must outlast a power cut before their bytes may change.
    call_.step_aside();
    return parts_.ledger.sync();
  }
  TRY(reserved);
  return copy_to_new_blob();
}

/// The space for the copy is reserved already.
Result<> DraftWriter::copy_to_new_blob() {
  const Garbage old{draft_->blob, draft_->blob_bytes};
  if (old.bytes > kLongWorkBytes || draft_->must_be_durable) call_.step_aside();
  const Id blob = parts_.ledger.ids().next();
  const auto copy = [&]() -> Result<Fd> {
    Fd data = TRY(parts_.blobs.create(blob));
    TRY(copy_data(content_.data->get(), data.get(), content_.data_bytes));
    if (draft_->must_be_durable) TRY(parts_.blobs.sync(data.get()));
    TRY(parts_.ledger.transact([&](Transaction& tx) {
      Versions::set_blob_bytes(tx, old.blob, old.bytes);
      Versions::set_blob(tx, draft_->version, blob);
      parts_.retention.release(tx, old);
    }));
    return data;
  };
  Result<Fd> data = copy();
  if (!data) {
    parts_.blobs.unlink(blob);
    parts_.space.correct(old.bytes, 0);
    return fail(data.error());
  }
  content_.data = std::make_shared<const Fd>(std::move(*data));
  draft_->blob = blob;
  draft_->shared_bytes = 0;
  return {};
}

Result<> DraftWriter::prepare_write(uint64_t offset, Bytes data) {
  const Extent range{offset, data.size()};
  if (range.end() > kMaxFileBytes)
    return fail(EFBIG, "a file may have at most {}", format_bytes(kMaxFileBytes));
  if (can_pack(range)) has_written_ = TRY(write_to_pack(data));
  if (has_written_) return {};
  Result<> ready = make_writable(range, pages_of(range));
  if (ready) ready = reserve_for(range);
  if (draft_) draft_->awaited = must_wait(ready) ? range : Extent();
  TRY(std::move(ready));
  withdraw(range);
  show_change(std::max(content_.data_bytes, range.end()));
  return {};
}

Result<> DraftWriter::reserve_for(Extent range) {
  // Pages below the end are there already, unless the file has holes.
  const uint64_t end_page = round_up(content_.data_bytes, kPageBytes);
  const Extent pages = pages_of(range);
  const uint64_t from = draft_->blob_bytes >= end_page ? std::max(pages.offset, end_page) : pages.offset;
  reserved_bytes_ = TRY(mover_.reserve({from, std::max(pages.end(), from) - from}));
  return {};
}

Result<> DraftWriter::write(uint64_t offset, Bytes data) {
  if (has_written_) return {};
  const uint64_t end_page = round_up(content_.data_bytes, kPageBytes);
  const bool among_holes = offset < end_page && draft_->blob_bytes < end_page;
  draft_->blob_bytes += std::exchange(reserved_bytes_, 0);
  if (offset >= end_page && data.size() >= kLongWorkBytes && draft_->written_bytes >= Streams::kLeastBytes)
    parts_.blobs.foretell_write(content_.data->get(), {offset, data.size()});
  if (const Result<> written = write_at(content_.data->get(), data, offset); !written)
    return spoil(written.error());
  note_written(offset, data);
  if (among_holes) account();
  if (const Result<> noted = mover_.finish_change({offset, data.size()}); !noted) return spoil(noted.error());
  send_ahead({offset, data.size()});
  return {};
}

void DraftWriter::note_written(uint64_t offset, Bytes data) {
  draft_->hasher.write(offset, data);
  draft_->written_bytes += data.size();
  if (call_.appends) draft_->overwriting.append();
  draft_->overwriting.write({offset, data.size()});
  content_.data_bytes = draft_->hasher.size_bytes();
}

Result<> DraftWriter::truncate(uint64_t size_bytes) {
  const bool is_empty_draft = draft_ && content_.data_bytes == 0 && draft_->doubt.empty();
  if (size_bytes == 0 && !is_empty_draft) return start_empty();
  if (size_bytes > kMaxFileBytes)
    return fail(EFBIG, "a file may have at most {}", format_bytes(kMaxFileBytes));
  TRY(load());
  const bool shrinks = size_bytes < content_.data_bytes;
  const Extent cut{size_bytes, shrinks ? content_.data_bytes - size_bytes : 0};
  TRY(shrinks ? make_writable(cut) : start_draft());
  if (shrinks) withdraw(cut);
  if (content_.data_bytes > size_bytes + kLongWorkBytes) call_.step_aside();
  if (::ftruncate(content_.data->get(), static_cast<off_t>(size_bytes)) != 0)
    return fail_errno("cannot resize the file");
  draft_->hasher.resize(size_bytes);
  draft_->overwriting.resize(size_bytes);
  content_.data_bytes = size_bytes;
  show_change(size_bytes);
  if (shrinks) account();
  if (const Result<> noted = mover_.finish_change(cut); !noted) return spoil(noted.error());
  return {};
}

Result<> DraftWriter::punch_hole(Extent range) {
  TRY(make_writable(range));
  withdraw(range);
  if (range.length > kLongWorkBytes) call_.step_aside();
  if (Result<> punched = penstock::punch_hole(content_.data->get(), range); !punched)
    return punched.error().code == EOPNOTSUPP ? punched : spoil(punched.error());
  draft_->hasher.zero(range);
  show_change(content_.data_bytes);
  account();
  if (const Result<> noted = mover_.finish_change(range); !noted) return spoil(noted.error());
  return {};
}

Result<size_t> DraftWriter::read(uint64_t offset, MutableBytes out, ReadPattern& pattern) {
  TRY(load());
  out = out.first(std::min<uint64_t>(out.size(), std::max(content_.data_bytes, offset) - offset));
  if (out.empty()) return 0;
  for (const Extent& local : TRY(mover_.read(offset, out, pattern)))
    TRY(read_local(local.offset, out.subspan(local.offset - offset, local.length)));
  return out.size();
}

Result<Extent> DraftWriter::find_data(Handle& handle, uint64_t offset) {
  const uint64_t size_bytes =
      TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<uint64_t> {
        const Node node = TRY(parts_.open_files.live_node(tx, file_.node));
        const Version shown = tx.versions.get(node.shown());
        if (draft_ ? draft_->failure.has_value() : !shown.digest) {
          handle.map = {{0, node.size_bytes}};
        } else if (draft_ || shown.id != handle.mapped) {
          handle.map = draft_ ? draft_->hasher.data() : FileHasher(tx.versions.checksum_of(shown)).data();
          handle.map.push_back(shown.before_joint());
          handle.map = united(std::move(handle.map));
        }
        handle.mapped = shown.status == VersionStatus::sealed ? shown.id : 0;
        return node.size_bytes;
      }));
  return first_within(handle.map, offset, size_bytes).value_or(Extent{size_bytes, 0});
}

Result<> DraftWriter::read_local(uint64_t offset, MutableBytes out) {
  if (content_.delivered) {
    std::ranges::fill(out, std::byte{0});
    return {};
  }
  const std::shared_ptr<const Fd> data =
      content_.data ? content_.data : TRY(parts_.packs.open(draft_->slot.pack));
  offset += content_.data ? content_.borrowed_at.value_or(0) : draft_->slot.offset;
  if (read_from_cache(data->get(), out, offset)) return {};
  call_.step_aside();
  if (const Result<> done = read_at(data->get(), out, offset); !done)
    return fail(EIO, "{}", done.error().message);
  return {};
}

Result<> DraftWriter::bring_home(RemoteBlocks::Wait wait) {
  TRY(load());
  return mover_.bring_all_home(wait);
}

Result<> DraftWriter::spoil(const Error& error) {
  draft_->failure = error;
  doubt("a write failed: " + error.message);
  if (!content_.data) return fail(error);
  content_.data_bytes = Blobs::length_of(content_.data->get());
  show_change(content_.data_bytes);
  account();
  return fail(error);
}

void DraftWriter::show_change(uint64_t size_bytes) {
  draft_->has_unsynced = true;
  show_space();
  const SpoolLock lock(parts_.ledger.mutex());
  file_.size_bytes = size_bytes;
  file_.modified_ns = parts_.ledger.runtime().wall_ns();
}

void DraftWriter::account() {
  const uint64_t taken = Blobs::measure(content_.data->get());
  parts_.space.correct(std::exchange(draft_->blob_bytes, taken), taken);
}

void DraftWriter::send_ahead(Extent written) {
  const uint64_t finished = written.end() / kBlockBytes;
  if (finished == written.offset / kBlockBytes && finished <= draft_->next_block_ahead) return;
  const SpoolLock lock(parts_.ledger.mutex());
  uint64_t first = draft_->next_block_ahead;
  if (parts_.streams.is_leaving(draft_->version)) {
    // Formats such as HDF5 come back to their first block.
    first = std::max<uint64_t>(std::min(first, written.offset / kBlockBytes), 1);
  } else if (draft_->written_bytes < Streams::kLeastBytes || !draft_->doubt.empty()) {
    return;
  }
  first = std::max({first, finished - std::min(finished, kCatchUpBlocks),
                    round_up(draft_->shared_bytes, kBlockBytes) / kBlockBytes});
  std::vector<Block> blocks;
  for (uint64_t index = first; index < finished; ++index) {
    if (const auto digest = draft_->hasher.finished_block(index)) blocks.push_back({index, *digest});
  }
  draft_->next_block_ahead = std::max(draft_->next_block_ahead, finished);
  if (first * kBlockBytes < content_.away_until && !blocks.empty()) {
    const auto keep_local = [&](Transaction& tx) { tx.away.keep_local(draft_->version, blocks); };
    if (!parts_.ledger.transact_locked(keep_local)) return;
  }
  parts_.streams.offer(draft_->version, blocks);
}

}  // namespace penstock::spool
