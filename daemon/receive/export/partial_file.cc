#include "receive/export/partial_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/file_system_kind.h"
#include "base/path.h"
#include "base/result.h"
#include "base/sparse.h"
#include "base/units.h"
#include "disk/reread.h"
#include "receive/export/commit.h"
#include "receive/export/commit_log.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/extend.h"
#include "receive/export/foreign.h"
#include "receive/export/identity.h"
#include "receive/export/occupant.h"
#include "receive/export/permissions.h"
#include "receive/export/replace.h"
#include "receive/export/temporary.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Below this the page cache is as quick, and spares a round of the disk for each piece.
constexpr uint64_t kDirectFromBytes = 8 * kMiB;
/// Of a kept file that somebody has touched, this much is read at once, so that its writer hears of damage
/// and yet does not wait for long. All of it is read before it is published.
constexpr uint64_t kSuspectBytes = kGiB;
/// Between these, a copy looks whether its link has ended.
constexpr uint64_t kCopyStepBytes = 64 * kMiB;

/// Refuses now what would be refused at the end, so that a large file is not sent in vain at every retry.
Result<> check_target(const ExportAccess& access, const wire::Begin& begin, const struct stat& there) {
  const wire::Request& request = begin.request;
  if (begin.growing && access.binding().options.allow_delete)
    return {};  // It may yet stand in for a removal.
  if (S_ISDIR(there.st_mode) && !access.binding().may_remove_for(request))
    return other_type_in_the_way(there);
  const bool may_be_identical =
      !begin.growing && S_ISREG(there.st_mode) && static_cast<uint64_t>(there.st_size) == request.size_bytes;
  if (!may_be_identical && !access.binding().may_overwrite_for(request)) return would_overwrite();
  return {};
}

/// The same for the precondition. Only a resumed stream is opened on a thread that may read for long.
Result<> check_foreign(const ExportAccess& access, const wire::Begin& begin, const Entry& target) {
  if (begin.growing || begin.request.extension || !spares_foreign(begin.request)) return {};
  std::optional<Occupant> there = TRY(Occupant::find(access, begin.request, target));
  return there ? foresee_precondition(begin.request, *there, begin.resume) : Result<>();
}

/// Finishes a replay whose file is there already. Returns false if the file has to be sent after all.
Result<bool> adopt(const ExportAccess& access, const wire::Request& request, const Entry& target,
                   Sums& sums) {
  const Result<RegularFile> file = target.directory.open_regular(target.name, O_RDONLY);
  if (!file || file->size_bytes() != request.size_bytes || file->status.st_ino == request.source_inode)
    return false;
  // New attributes must not reach another name of the file, or another user's file.
  const bool is_to_change_hands = access.binding().options.owners == Owners::preserve &&
                                  file->status.st_uid != current_user().uid &&
                                  !request.provenance.former_owners.empty();
  const bool is_own = file->status.st_nlink == 1 && is_ours(file->status) && !is_to_change_hands;
  const bool may_overwrite = access.binding().may_overwrite_for(request);
  // A commit sets the time before the name, so a file with another time is not worth reading.
  const bool is_same_age = file->status.st_mtim.tv_sec == to_timespec(request.attributes.mtime_ns).tv_sec;
  if (may_overwrite && (!is_own || !is_same_age)) return false;
  std::vector<Summer> summers = TRY(make_summers(request.wanted_sums));
  const auto content =
      disk::reread_from_disk(file->fd.get(), request.size_bytes, access.binding().cancelled, summers);
  sums = sums_of(summers);
  if (content && content->digest() != request.digest && !may_overwrite) return would_overwrite();
  if (!content || content->digest() != request.digest || !is_own) return false;
  // What was written to it during that long read must not be given the time of the delivered file.
  if (to_ns(TRY(examine(file->fd.get())).st_ctim) != to_ns(file->status.st_ctim)) return false;
  if (!NewFileAttributes(access).set(request, target.directory, file->fd.get()) || !sync_fd(file->fd.get()))
    return false;
  TRY(access.sync(target.directory));
  const std::optional<struct stat> now = TRY(target.look_up());
  return now && id_of(*now) == id_of(file->status);
}

Result<std::shared_ptr<const Directory>> directory_for(const ExportAccess& access, const wire::Begin& begin) {
  const std::string_view path = parent_of(begin.request.path);
  if (!begin.growing || path == access.binding().subdirectory) {
    return std::make_shared<const Directory>(TRY(access.make(path, begin.request)));
  }
  // A batch runs ahead of the operations that make and move directories, and must not do their work.
  std::optional<Directory> directory = TRY(access.find(path, begin.request));
  if (!directory) return fail(ENOENT, "its directory is not there. It will be sent once it is closed.");
  return std::make_shared<const Directory>(std::move(*directory));
}

/// Nothing if there is no such file.
Result<Fd> open_lender(const ExportBinding& binding, const wire::Request& request,
                       const wire::Borrow& borrow) {
  const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
  if (borrow.from) {
    std::optional<KeptFile> kept = TRY(KeptFile::open(access, *borrow.from, O_RDONLY));
    return kept ? kept->take_fd() : Fd();
  }
  const std::optional<Directory> directory = TRY(access.find(parent_of(request.path), request));
  // An inventory would tell of its content.
  if (!directory || !binding.options.allow_fetch) return Fd();
  const std::optional<Occupant> there =
      TRY(Occupant::find(access, request, {*directory, std::string(name_of(request.path))}));
  if (!there || !S_ISREG(there->status().st_mode)) return Fd();
  return std::move(TRY(there->open()).fd);
}

}  // namespace

Result<PartialFile::Opened> PartialFile::open_kept(const ExportBinding& binding, const wire::Begin& begin,
                                                   bool allow_direct) {
  const ExportAccess access = TRY(ExportAccess::begin(binding, begin.request.user));
  auto file = std::make_unique<PartialFile>(TRY(KeptFile::open_for(access, begin)));
  file->length_ = static_cast<uint64_t>(file->kept_->status().st_size);
  file->is_unread_ = !begin.kept_is_new && file->kept_->was_touched();
  if (allow_direct) TRY(file->speed_up(begin));
  return Opened{std::move(file)};
}

/// Null if no earlier stream has left anything.
Result<std::unique_ptr<PartialFile>> PartialFile::reopen(const ExportAccess& access,
                                                         const std::shared_ptr<const Directory>& directory,
                                                         const wire::Request& request) {
  std::optional<Temporary> left;
  if (request.kept) left = TRY(Temporary::link_kept(access, directory, request));
  if (!left) left = Temporary::reopen(access, directory, request.version);
  if (!left) return nullptr;
  auto file = std::make_unique<PartialFile>(std::move(*left));
  file->length_ = static_cast<uint64_t>(TRY(examine(file->fd())).st_size);
  file->is_unread_ = true;
  file->sums_.note_unseen(0);
  return file;
}

Result<PartialFile::Opened> PartialFile::open(const ExportBinding& binding, const wire::Begin& begin,
                                              std::unique_ptr<PartialFile> earlier, bool allow_direct) {
  const wire::Request& request = begin.request;
  if (begin.batch && request.kept) return open_kept(binding, begin, allow_direct);
  if (earlier && earlier->kept_) earlier.reset();
  const bool carries_on = begin.resume || begin.batch;
  Opened opened{std::move(earlier)};
  std::unique_ptr<PartialFile>& file = opened.file;
  const auto give_up = [&] {
    if (file) std::exchange(file, nullptr)->discard();
  };
  const auto attempt = [&]() -> Result<> {
    const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
    const std::shared_ptr<const Directory> directory = TRY(directory_for(access, begin));
    if (file && (!carries_on || file->temporary_->directory()->id() != directory->id())) give_up();
    if (file && file->temporary_->directory()->path() != directory->path()) file.reset();
    if (file && !file->temporary_->continue_in(access, directory)) give_up();
    if (file && !file->can_continue()) file.reset();

    const Entry target{*directory, std::string(name_of(request.path))};
    const std::optional<struct stat> there = TRY(target.look_up());
    if (carries_on && !file) file = TRY(reopen(access, directory, request));
    if (file && file->is_unread_ && !begin.batch) {
      Result<> read = file->rehash(binding, begin);
      // What a kept file has cannot be sent again.
      if (!read && (read.error().code == ECANCELED || request.kept)) return read;
      if (!read) give_up();
    }
    if (there) TRY(check_target(access, begin, *there));
    if (there && begin.resume && !file && request.digest && TRY(adopt(access, request, target, opened.sums)))
      return {};
    if (there) TRY(check_foreign(access, begin, target));
    if (!file)
      file = std::make_unique<PartialFile>(TRY(Temporary::create(access, directory, request.version)));
    if (request.rehearsal) TRY(file->temporary_->give_up_name());
    TRY(file->prepare(begin));
    if (begin.resume) opened.inventory = TRY(file->inventory());
    if (allow_direct) TRY(file->speed_up(begin));
    return {};
  };
  if (Result<> result = attempt(); !result) {
    if (result.error().code != ECANCELED) give_up();
    return fail(std::move(result.error()));
  }
  if (file) return opened;
  wire::Request adopted = request;
  adopted.sums = opened.sums;
  TRY(log_commits(binding, std::array<const wire::Request*, 1>{&adopted}));
  return opened;
}

bool PartialFile::can_continue() const {
  if (!temporary_->is_in_place()) return false;
  if (!parked_ctime_ns_) return true;
  const Result<struct stat> status = examine(fd());
  return status && to_ns(status->st_ctim) == parked_ctime_ns_;
}

Result<> PartialFile::rehash(const ExportBinding& binding, const wire::Begin& begin) {
  set_direct(false);
  is_unread_ = false;
  const uint64_t wanted = std::min(length_, begin.growing ? kMaxFileBytes : begin.request.size_bytes);
  hasher_ = FileHasher(TRY(disk::reread_from_disk(fd(), wanted, binding.cancelled)));
  // An earlier commit may have got as far as the final mode.
  if (::fchmod(fd(), 0600) != 0) return fail_errno("cannot set its mode");
  return {};
}

Result<> PartialFile::prepare(const wire::Begin& begin) {
  parked_ctime_ns_.reset();
  set_direct(false);
  // Those of an extension are taken when it is in place.
  TRY(sums_.want(begin.request.extension ? SumKinds() : begin.request.wanted_sums));
  if (begin.growing) return {};
  sums_.note_zeros(begin.request.size_bytes);
  hasher_.resize(begin.request.size_bytes);
  return set_length(begin.request.size_bytes);
}

Result<> PartialFile::speed_up(const wire::Begin& begin) {
  if (!begin.growing && (!begin.dense || length_ < kDirectFromBytes)) return {};
  const FileSystemKind kind = file_system_of(fd());
  if (kind == FileSystemKind::unknown || kind == FileSystemKind::tmpfs) return {};
  set_direct(true);
  // Direct writes into reserved space run side by side.
  if (direct_ && !begin.growing && ::fallocate(fd(), 0, 0, static_cast<off_t>(length_)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT)) {
    return fail_errno("cannot reserve {}", format_bytes(length_));
  }
  return {};
}

Result<std::vector<Block>> PartialFile::inventory() {
  const Checksum content = TRY(hasher_.finish(fd()));
  std::vector<Block> blocks;
  auto next = content.blocks.begin();
  const uint64_t size = content.size_bytes;
  for (auto data = next_data(fd(), 0, size); data; data = next_data(fd(), data->end(), size)) {
    const uint64_t end = (data->end() == size ? round_up(size, kBlockBytes) : data->end()) / kBlockBytes;
    for (uint64_t index = round_up(data->offset, kBlockBytes) / kBlockBytes; index < end; ++index) {
      while (next != content.blocks.end() && next->index < index) blocks.push_back(*next++);
      if (next == content.blocks.end() || next->index != index) blocks.push_back({index, wire::kStoredZeros});
    }
  }
  blocks.insert(blocks.end(), next, content.blocks.end());
  return blocks;
}

void PartialFile::note_written(uint64_t offset, Bytes data, const std::optional<HashedBlock>& hashed) {
  hasher_.write(offset, data, hashed);
  length_ = std::max(length_, offset + data.size());
}

void PartialFile::set_direct(bool direct) {
  if (direct != direct_ && ::fcntl(fd(), F_SETFL, direct ? O_DIRECT : 0) == 0) direct_ = direct;
}

Result<> PartialFile::set_length(uint64_t length) {
  CHECK(length >= hasher_.size_bytes());  // Or the digests would vouch for bytes that are gone.
  if (::ftruncate(fd(), static_cast<off_t>(length)) != 0) {
    return fail_errno("cannot make a file of {}", format_bytes(length));
  }
  length_ = length;
  return {};
}

Result<> PartialFile::clear(Extent range) {
  hasher_.zero(range);
  sums_.note_zeros(range.offset);
  range.length = std::min(range.end(), std::max(length_, range.offset)) - range.offset;
  if (punch_hole(fd(), range)) return {};
  const bool was_direct = direct_;
  set_direct(false);
  const std::vector<std::byte> zeros(std::min(range.length, kBlockBytes));
  // Holes too: the digest already counts all of it as zeros, so a hole that is none would go unnoticed.
  for (uint64_t at = range.offset; at < range.end(); at += zeros.size()) {
    TRY(write_at(fd(), Bytes(zeros).first(std::min<uint64_t>(zeros.size(), range.end() - at)), at));
  }
  set_direct(was_direct);
  return {};
}

Result<> PartialFile::borrow(const ExportBinding& binding, const wire::Request& request,
                             const wire::Borrow& borrow) {
  const Fd lender = TRY(open_lender(binding, request, borrow));
  if (!lender) return {};
  const struct stat status = TRY(examine(lender.get()));
  if (id_of(status) == id_of(TRY(examine(fd())))) return {};
  set_direct(false);
  for (const Extent& range : borrow.ranges) {
    TRY(clear(range));
    sums_.note_unseen(range.offset);
    const uint64_t end = std::min(range.end(), static_cast<uint64_t>(status.st_size));
    for (uint64_t at = range.offset; const std::optional<Extent> data = next_data(lender.get(), at, end);) {
      if (binding.cancelled) return fail(ECANCELED, "the link has ended. It will be tried again.");
      const Extent step{data->offset, std::min(data->length, kCopyStepBytes)};
      // So the digest is that of the copy.
      hasher_.make_stale(step);
      TRY(copy_range(lender.get(), fd(), step));
      ::sync_file_range(fd(), static_cast<off_t>(step.offset), static_cast<off_t>(step.length),
                        SYNC_FILE_RANGE_WRITE);
      at = step.end();
    }
  }
  crash_point("receive.borrowed");
  return {};
}

Result<std::vector<Block>> PartialFile::confirm(const ExportBinding& binding, User user,
                                                std::vector<uint64_t> others) {
  set_direct(false);
  TRY(kept_->sync(TRY(ExportAccess::begin(binding, user))));
  for (uint64_t index = 0; is_unread_ && index < kSuspectBytes / kBlockBytes; ++index)
    others.push_back(index);
  std::ranges::sort(others);
  Checksum held;
  for (const uint64_t index : others) {
    if (!held.blocks.empty() && held.blocks.back().index == index) continue;
    held.blocks.push_back({index, wire::kStoredZeros});
    if (const Extent block = extent_of_block(index, length_); block.length > 0) hasher_.make_stale(block);
  }
  ::posix_fadvise(fd(), 0, 0, POSIX_FADV_DONTNEED);
  held.replace(TRY(hasher_.finish(fd())).blocks);
  return std::move(held.blocks);
}

Result<> PartialFile::take_sums(const ExportBinding& binding, PendingCommit& file, const Checksum& content) {
  std::optional<Sums> sums = TRY(sums_.finish(fd(), content, [&] { return !binding.cancelled; }));
  if (sums) {
    file.request.sums = std::move(*sums);
    return {};
  }
  hasher_.make_stale({0, content.size_bytes});
  file.mismatch = true;
  return fail(EBADMSG,
              "it arrived whole, but had other content when it was read for its checksums. Check the "
              "receiver's disk.");
}

PendingCommit PartialFile::finish(const ExportBinding& binding, wire::Request request) {
  PendingCommit file{std::move(request)};
  set_direct(false);
  file.result = [&]() -> Result<> {
    if (static_cast<uint64_t>(TRY(examine(fd())).st_size) != file.request.size_bytes) {
      return fail(ESTALE, "its temporary was changed meanwhile. It will be sent again.");
    }
    crash_point("receive.written");
    if (file.request.extension) {
      TRY(verify(file, TRY(hasher_.finish(fd())), file.request.extension->digest));
      return extend_in_place(binding, file, *temporary_);
    }
    const Checksum content = TRY(hasher_.finish(fd()));
    TRY(verify(file, content, *file.request.digest));
    TRY(take_sums(binding, file, content));
    if (!binding.options.read_back) return {};
    const Checksum stored = TRY(read_back(binding, file, fd()));
    if (file.mismatch) {
      hasher_ = FileHasher(stored);  // So the sender repeats just the blocks that differ.
      sums_.note_unseen(0);
    }
    return file.result;
  }();
  // A link that ends during a long read leaves the temporary to be resumed.
  if (file.mismatch || (!file.result && file.result.error().code == ECANCELED)) return file;
  if (file.request.rehearsal && file.result) file.result = sync_fd(fd());
  if (file.request.extension || file.request.rehearsal) {
    discard();
    return file;
  }
  file.temporary = std::move(temporary_);
  commit_verified(binding, file);
  return file;
}

void PartialFile::discard() {
  if (temporary_) temporary_->discard();
}

bool PartialFile::park() {
  const Result<struct stat> status = examine(fd());
  if (kept_ || !status || status->st_nlink == 0) return false;
  parked_ctime_ns_ = to_ns(status->st_ctim);
  return true;
}

Result<> drop_temporary(const ExportBinding& binding, const wire::Drop& drop) {
  if (drop.path.size() <= binding.subdirectory.size()) return {};
  const ExportAccess access = TRY(ExportAccess::begin(binding, drop.user));
  const std::optional<Directory> directory = TRY(access.find(parent_of(drop.path)));
  if (!directory) return {};
  return remove_temporary({*directory, binding.temporary_name(drop.version)});
}

}  // namespace penstock::receive
