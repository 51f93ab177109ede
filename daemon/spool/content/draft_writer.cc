#include "spool/content/draft_writer.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "spool/content/fetch_back.h"
#include "spool/content/space.h"

namespace penstock::spool {
namespace {

/// A preview does not look back further than this for finished blocks, lest it crawl through a huge hole.
constexpr uint64_t kPreviewCatchUpBlocks = 1 << 16;

/// Copying or freeing more than this takes long enough to let other requests by.
constexpr uint64_t kLongWorkBytes = kMiB;

/// Fills `out` only if that needs no disk.
bool read_from_cache(int fd, MutableBytes out, uint64_t offset) {
  const iovec all{out.data(), out.size()};
  return ::preadv2(fd, &all, 1, static_cast<off_t>(offset), RWF_NOWAIT) == std::ssize(out);
}

Result<> copy_data(int from, int to, uint64_t size_bytes) {
  if (::ftruncate(to, static_cast<off_t>(size_bytes)) != 0)
    return fail_errno("cannot make a file in the spool");
  for (const Extent& data : TRY(find_data(from, size_bytes))) {
    for (auto in = static_cast<off64_t>(data.offset), out = in; static_cast<uint64_t>(in) < data.end();) {
      const ssize_t count = ::copy_file_range(from, &in, to, &out, data.end() - in, 0);
      if (count < 0) return fail_errno("cannot copy the file within the spool");
      if (count == 0) return fail(EIO, "its copy in the spool ends early");
    }
  }
  return {};
}

/// In a transaction. A version lets go of its blob once it is delivered.
uint64_t shared_bytes_of(Core& core, Id node, const Draft& draft) {
  uint64_t bytes = 0;
  for (const Version& other : core.rows.versions_of(node)) {
    if (other.id != draft.version && other.blob == draft.blob) bytes = std::max(bytes, other.size_bytes);
  }
  return bytes;
}

uint64_t length_of(int fd) {
  struct stat status{};
  return ::fstat(fd, &status) == 0 ? status.st_size : 0;
}

}  // namespace

DraftWriter::DraftWriter(Core& core, Call& call, std::shared_ptr<OpenFile> file)
    : core_(core),
      call_(call),
      file_(std::move(file)),
      lock_(file_->content, std::try_to_lock),
      draft_(file_->draft) {
  if (lock_) return;
  call_.step_aside();
  ++file_->contenders;
  lock_.lock();
  --file_->contenders;
}

Result<> DraftWriter::start_empty() {
  const Id blob = core_.ledger->next_id();
  Fd data = TRY(core_.store.create_blob(blob));
  Result<> recorded = core_.change([&] {
    if (draft_) core_.rows.set_blob_bytes(draft_->blob, draft_->blob_bytes);
    auto node = core_.rows.get<Node>(file_->node);
    core_.planner.drafting(node);
    core_.rows.insert(Version{.id = blob, .node = node.id, .blob = blob});
    node.draft = blob;
    node.size_bytes = 0;
    node.attributes.mtime_ns = node.ctime_ns = wall_time_ns();
    core_.rows.update(node);
    core_.planner.refresh(node.id);
    core_.ledger->after_commit([this] {
      file_->size_bytes.reset();
      file_->modified_ns.reset();
    });
  });
  if (!recorded) {
    core_.store.unlink_blob(blob);
    return recorded;
  }
  file_->data = std::make_shared<const Fd>(std::move(data));
  file_->data_bytes = 0;
  draft_.emplace(Draft{.version = blob, .blob = blob, .must_be_durable = draft_ && draft_->must_be_durable});
  return {};
}

/// Continues a held draft, or starts one that shares the blob of the sealed version.
Result<> DraftWriter::start_draft() {
  if (draft_) return draft_->failure ? fail(*draft_->failure) : Result<>();
  TRY(load_content(core_, call_, *file_));
  std::optional<Checksum> checksum;
  Draft draft;
  TRY(core_.change([&] {
    auto node = core_.rows.get<Node>(file_->node);
    auto version = core_.rows.get<Version>(node.draft != 0 ? node.draft : node.sealed);
    if (version.digest) checksum = core_.rows.checksum_of(version);
    draft = {.blob = version.blob, .blob_bytes = version.blob_bytes, .doubt = version.cause};
    version.digest.reset();
    if (node.draft != 0) {
      draft.must_be_durable = version.synced;
      core_.rows.update(version);
    } else {
      core_.planner.drafting(node);
      node.draft = core_.ledger->next_id();
      core_.rows.insert(Version{.id = node.draft,
                                .node = node.id,
                                .blob = version.blob,
                                .blob_bytes = version.blob_bytes,
                                .size_bytes = version.size_bytes,
                                .reach = reach_of_continuation(version)});
      core_.rows.update(node);
      core_.planner.refresh(node.id);
    }
    draft.version = node.draft;
    draft.shared_bytes = shared_bytes_of(core_, file_->node, draft);
  }));
  draft_ = std::move(draft);
  if (!checksum) {
    call_.step_aside();
    Result<Checksum> found = checksum_file(file_->data->get(), file_->data_bytes);
    if (!found) return spoil(found.error());
    checksum = std::move(*found);
  }
  draft_->hasher = FileHasher(*checksum);
  // A discarded draft may have left bytes behind the end.
  if (length_of(file_->data->get()) > file_->data_bytes) {
    if (::ftruncate(file_->data->get(), static_cast<off_t>(file_->data_bytes)) != 0) {
      return spoil(fail_errno("cannot truncate in the spool").value());
    }
    account();
  }
  return {};
}

Result<> DraftWriter::make_writable(Extent range) {
  TRY(start_draft());
  if (range.offset < draft_->shared_bytes) TRY(unshare());
  if (range.offset < file_->data_bytes) draft_->in_order = false;
  const Result<> intact = draft_->hasher.check_before_change(file_->data->get(), range);
  return intact ? intact : spoil({EIO, "its copy in the spool is damaged: " + intact.error().message});
}

/// Gives the draft a blob of its own: by a copy, or by the delivery of the versions that share it.
Result<> DraftWriter::unshare() {
  const auto is_shared = [this] {
    return (draft_->shared_bytes = shared_bytes_of(core_, file_->node, *draft_)) > 0;
  };
  TRY(core_.transact([&] { is_shared(); }));
  Result<> reserved =
      draft_->shared_bytes > 0 ? reserve_space(core_, call_, draft_->blob_bytes, is_shared) : Result<>();
  if (draft_->shared_bytes == 0) {
    // Their receipts must outlast a power cut before their bytes may change.
    call_.step_aside();
    return core_.ledger->sync();
  }
  return reserved ? copy_to_new_blob() : reserved;
}

/// The space for the copy is reserved already.
Result<> DraftWriter::copy_to_new_blob() {
  const Garbage old{draft_->blob, draft_->blob_bytes};
  if (old.bytes > kLongWorkBytes || draft_->must_be_durable) call_.step_aside();
  const Id blob = core_.ledger->next_id();
  const auto copy = [&]() -> Result<Fd> {
    Fd data = TRY(core_.store.create_blob(blob));
    TRY(copy_data(file_->data->get(), data.get(), file_->data_bytes));
    if (draft_->must_be_durable) TRY(core_.store.sync_blob(data.get()));
    TRY(core_.transact([&] {
      core_.rows.set_blob_bytes(old.blob, old.bytes);
      auto version = core_.rows.get<Version>(draft_->version);
      version.blob = blob;
      core_.rows.update(version);
      core_.store.release(old);
    }));
    return data;
  };
  Result<Fd> data = copy();
  if (!data) {
    core_.store.unlink_blob(blob);
    settle_space(core_, old.bytes, 0);
    return fail(data.error());
  }
  file_->data = std::make_shared<const Fd>(std::move(*data));
  draft_->blob = blob;
  draft_->shared_bytes = 0;
  return {};
}

Result<> DraftWriter::prepare_write(Extent range) {
  if (range.end() > kMaxFileBytes)
    return fail(EFBIG, "a file may have at most {}", format_bytes(kMaxFileBytes));
  TRY(make_writable(range));
  // Pages below the end are there already, unless the file has holes.
  const uint64_t end_page = round_up(file_->data_bytes, kPageBytes);
  const uint64_t first_page = round_down(range.offset, kPageBytes);
  const uint64_t from = draft_->blob_bytes >= end_page ? std::max(first_page, end_page) : first_page;
  const uint64_t bytes = std::max(round_up(range.end(), kPageBytes), from) - from;
  TRY(reserve_space(core_, call_, bytes));
  reserved_bytes_ = bytes;
  show_change(std::max(file_->data_bytes, range.end()));
  return {};
}

Result<> DraftWriter::write(uint64_t offset, Bytes data) {
  const uint64_t end_page = round_up(file_->data_bytes, kPageBytes);
  const bool among_holes = offset < end_page && draft_->blob_bytes < end_page;
  draft_->blob_bytes += std::exchange(reserved_bytes_, 0);
  if (const Result<> written = write_at(file_->data->get(), data, offset); !written)
    return spoil(written.error());
  draft_->hasher.write(offset, data);
  if (call_.appends) draft_->overwriting.append();
  draft_->overwriting.write({offset, data.size()});
  file_->data_bytes = draft_->hasher.size_bytes();
  if (among_holes) account();
  feed_preview({offset, data.size()});
  return {};
}

Result<> DraftWriter::resize(uint64_t size_bytes) {
  if (size_bytes > kMaxFileBytes)
    return fail(EFBIG, "a file may have at most {}", format_bytes(kMaxFileBytes));
  TRY(start_draft());
  const bool shrinks = size_bytes < file_->data_bytes;
  if (shrinks) TRY(make_writable({size_bytes, file_->data_bytes - size_bytes}));
  if (file_->data_bytes > size_bytes + kLongWorkBytes) call_.step_aside();
  if (::ftruncate(file_->data->get(), static_cast<off_t>(size_bytes)) != 0)
    return fail_errno("cannot resize the file");
  draft_->hasher.resize(size_bytes);
  draft_->overwriting.resize(size_bytes);
  show_change(file_->data_bytes = size_bytes);
  if (shrinks) account();
  return {};
}

Result<> DraftWriter::punch_hole(Extent range) {
  TRY(make_writable(range));
  if (range.length > kLongWorkBytes) call_.step_aside();
  if (::fallocate(file_->data->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(range.offset), static_cast<off_t>(range.length)) != 0) {
    Failure failure = fail_errno("cannot punch a hole");
    return failure.value().code == EOPNOTSUPP ? failure : spoil(failure.value());
  }
  draft_->hasher.zero(range);
  show_change(file_->data_bytes);
  account();
  return {};
}

Result<size_t> DraftWriter::read(uint64_t offset, MutableBytes out) {
  TRY(load_content(core_, call_, *file_));
  out = out.first(std::min<uint64_t>(out.size(), std::max(file_->data_bytes, offset) - offset));
  if (read_from_cache(file_->data->get(), out, offset)) return out.size();
  call_.step_aside();
  if (const Result<> done = read_at(file_->data->get(), out, offset); !done)
    return fail(EIO, "{}", done.error().message);
  return out.size();
}

Result<> DraftWriter::spoil(const Error& error) {
  draft_->failure = error;
  doubt("a write failed: " + error.message);
  show_change(file_->data_bytes = length_of(file_->data->get()));
  account();
  return fail(error);
}

void DraftWriter::show_change(uint64_t size_bytes) {
  draft_->has_unsynced = true;
  const std::lock_guard lock(core_.mutex);
  file_->size_bytes = size_bytes;
  file_->modified_ns = wall_time_ns();
}

void DraftWriter::account() {
  const uint64_t taken = BlobStore::measure(file_->data->get());
  settle_space(core_, std::exchange(draft_->blob_bytes, taken), taken);
}

void DraftWriter::feed_preview(Extent written) {
  const uint64_t finished = written.end() / kBlockBytes;
  // Only a draft that began empty is sure to keep its blob.
  if (finished <= draft_->next_preview_block || draft_->blob != draft_->version ||
      draft_->blob_bytes < Previews::kLeastBytes)
    return;
  if (!draft_->previewed) {
    draft_->previewed = core_.previews.offer(draft_->version, file_->data);
    if (!draft_->previewed) return;
    core_.alarm.ring_within({});
  }
  for (uint64_t index =
           std::max(draft_->next_preview_block, finished - std::min(finished, kPreviewCatchUpBlocks));
       index < finished; ++index) {
    if (const auto digest = draft_->hasher.finished_block(index))
      core_.previews.add_block(draft_->version, {index, *digest});
  }
  draft_->next_preview_block = finished;
  core_.notify_sender();
}

}  // namespace penstock::spool
