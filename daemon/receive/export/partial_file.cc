#include "receive/export/partial_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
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
#include "base/path.h"
#include "base/result.h"
#include "base/units.h"
#include "disk/reread.h"
#include "receive/export/commit.h"
#include "receive/export/commit_log.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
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
  if (begin.growing || !spares_foreign(begin.request)) return {};
  std::optional<Occupant> there = TRY(Occupant::find(access, begin.request, target));
  return there ? foresee_precondition(begin.request, *there, begin.resume) : Result<>();
}

/// Finishes a replay whose file is there already. Returns false if the file has to be sent after all.
Result<bool> adopt(const ExportAccess& access, const wire::Request& request, const Entry& target) {
  const Result<RegularFile> file = target.directory.open_regular(target.name, O_RDONLY);
  if (!file || file->size_bytes() != request.size_bytes) return false;
  // New attributes must not reach another name of the file, or another user's file.
  const bool is_to_change_hands = access.binding().options.owners == Owners::preserve &&
                                  file->status.st_uid != current_user().uid &&
                                  !request.provenance.former_owners.empty();
  const bool is_own = file->status.st_nlink == 1 && is_ours(file->status) && !is_to_change_hands;
  const bool may_overwrite = access.binding().may_overwrite_for(request);
  // A commit sets the time before the name, so a file with another time is not worth reading.
  const bool is_same_age = file->status.st_mtim.tv_sec == to_timespec(request.attributes.mtime_ns).tv_sec;
  if (may_overwrite && (!is_own || !is_same_age)) return false;
  const auto content = disk::reread_from_disk(file->fd.get(), request.size_bytes, access.binding().cancelled);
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
  // A preview runs ahead of the operations that make and move directories, and must not do their work.
  std::optional<Directory> directory = TRY(access.find(path, begin.request));
  if (!directory) return fail(ENOENT, "its directory is not there. It will be sent once it is closed.");
  return std::make_shared<const Directory>(std::move(*directory));
}

}  // namespace

Result<PartialFile::Opened> PartialFile::open(const ExportBinding& binding, const wire::Begin& begin,
                                              std::unique_ptr<PartialFile> earlier, bool allow_direct) {
  const wire::Request& request = begin.request;
  Opened opened{std::move(earlier)};
  std::unique_ptr<PartialFile>& file = opened.file;
  const auto give_up = [&] {
    if (file) std::exchange(file, nullptr)->discard();
  };
  const auto attempt = [&]() -> Result<> {
    const ExportAccess access = TRY(ExportAccess::begin(binding, request.user));
    const std::shared_ptr<const Directory> directory = TRY(directory_for(access, begin));
    if (file && (!begin.resume || file->temporary_.directory()->id() != directory->id())) give_up();
    if (file && file->temporary_.directory()->path() != directory->path()) file.reset();
    if (file && !file->temporary_.continue_in(access, directory)) give_up();
    if (file && !file->can_continue()) file.reset();

    const Entry target{*directory, std::string(name_of(request.path))};
    const std::optional<struct stat> there = TRY(target.look_up());
    if (begin.resume && !file) {
      if (std::optional<Temporary> left = Temporary::reopen(access, directory, request.version)) {
        file = std::make_unique<PartialFile>(std::move(*left));
        Result<> read = file->rehash(binding, begin);
        if (!read && read.error().code == ECANCELED) return read;
        if (!read) give_up();
      }
    }
    if (there) TRY(check_target(access, begin, *there));
    if (there && begin.resume && !file && request.digest && TRY(adopt(access, request, target))) return {};
    if (there) TRY(check_foreign(access, begin, target));
    if (!file)
      file = std::make_unique<PartialFile>(TRY(Temporary::create(access, directory, request.version)));
    TRY(file->prepare(begin));
    if (begin.resume) opened.inventory = TRY(file->inventory());
    if (allow_direct) TRY(file->speed_up(begin));
    return {};
  };
  if (Result<> result = attempt(); !result) {
    if (result.error().code != ECANCELED) give_up();
    return fail(std::move(result.error()));
  }
  if (!file) TRY(log_commits(binding, std::array{&request}));
  return opened;
}

bool PartialFile::can_continue() const {
  if (!temporary_.is_in_place()) return false;
  if (!parked_ctime_ns_) return true;
  const Result<struct stat> status = examine(fd());
  return status && to_ns(status->st_ctim) == parked_ctime_ns_;
}

Result<> PartialFile::rehash(const ExportBinding& binding, const wire::Begin& begin) {
  length_ = static_cast<uint64_t>(TRY(examine(fd())).st_size);
  const uint64_t wanted = std::min(length_, begin.growing ? kMaxFileBytes : begin.request.size_bytes);
  hasher_ = FileHasher(TRY(disk::reread_from_disk(fd(), wanted, binding.cancelled)));
  // An earlier commit may have got as far as the final mode.
  if (::fchmod(fd(), 0600) != 0) return fail_errno("cannot set its mode");
  return {};
}

Result<> PartialFile::prepare(const wire::Begin& begin) {
  parked_ctime_ns_.reset();
  set_direct(false);
  if (begin.growing) return {};
  hasher_.resize(begin.request.size_bytes);
  return set_length(begin.request.size_bytes);
}

Result<> PartialFile::speed_up(const wire::Begin& begin) {
  if (!begin.growing && (!begin.dense || length_ < kDirectFromBytes)) return {};
  struct statfs system{};
  if (::fstatfs(fd(), &system) != 0 || system.f_type == TMPFS_MAGIC) return {};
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

void PartialFile::note_written(uint64_t offset, Bytes data) {
  hasher_.write(offset, data);
  length_ = std::max(length_, offset + data.size());
}

bool PartialFile::suits_direct(uint64_t offset, Bytes data) {
  constexpr uint64_t kAlignment = 4 * kKiB;  // Enough for any sector size.
  return (offset | data.size() | reinterpret_cast<uintptr_t>(data.data())) % kAlignment == 0;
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
  if (range.length == 0 ||
      ::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(range.offset),
                  static_cast<off_t>(range.length)) == 0) {
    return {};
  }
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

PendingCommit PartialFile::finish(const ExportBinding& binding, wire::Request request) {
  PendingCommit file{std::move(request)};
  set_direct(false);
  file.result = [&]() -> Result<> {
    if (static_cast<uint64_t>(TRY(examine(fd())).st_size) != file.request.size_bytes) {
      return fail(ESTALE, "its temporary was changed meanwhile. It will be sent again.");
    }
    crash_point("receive.written");
    TRY(verify(file, TRY(hasher_.finish(fd()))));
    if (!binding.options.read_back) return {};
    const Checksum stored = TRY(read_back(binding, file, fd()));
    if (file.mismatch) hasher_ = FileHasher(stored);  // So the sender repeats just the blocks that differ.
    return file.result;
  }();
  // A link that ends during a long read leaves the temporary to be resumed.
  if (file.mismatch || (!file.result && file.result.error().code == ECANCELED)) return file;
  file.temporary = std::move(temporary_);
  commit_verified(binding, file);
  return file;
}

Result<> PartialFile::park() {
  parked_ctime_ns_ = to_ns(TRY(examine(fd())).st_ctim);
  return {};
}

Result<> drop_temporary(const ExportBinding& binding, const wire::Drop& drop) {
  if (drop.path.size() <= binding.subdirectory.size()) return {};
  const ExportAccess access = TRY(ExportAccess::begin(binding, drop.user));
  const std::optional<Directory> directory = TRY(access.find(parent_of(drop.path)));
  if (!directory) return {};
  return remove_temporary({*directory, binding.temporary_name(drop.version)});
}

}  // namespace penstock::receive
