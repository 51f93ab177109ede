#include "spool/store/blob_store.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/log.h"
#include "base/text.h"

namespace penstock::spool {
namespace {

/// Data leaves this much of the disk to the ledger, on top of its reserve.
constexpr uint64_t kDiskMarginBytes = Ledger::kReserveBytes;
/// The disk is asked for its free space again after this much, as others may be filling it too.
constexpr uint64_t kDiskAllowanceBytes = 16 * kMiB;
/// Freeing a larger file takes long enough to be worth another thread.
constexpr uint64_t kReapAsideBytes = 16 * kMiB;
constexpr Duration kKeepCopy = std::chrono::seconds(10);

uint64_t usable_disk_bytes(int fd) {
  return std::max(free_disk_bytes(fd), kDiskMarginBytes) - kDiskMarginBytes;
}

}  // namespace

BlobStore::BlobStore(Ledger& ledger, const Options& options, Fd directory)
    : ledger_(ledger), rows_(ledger.rows()), options_(options), directory_(std::move(directory)) {}

std::string BlobStore::name_of_blob(Id blob) { return fmt::format("{:016x}", blob); }

Result<Fd> BlobStore::create_blob(Id blob) const {
  return open_at(directory_.get(), name_of_blob(blob), O_RDWR | O_CREAT | O_EXCL | O_NOATIME, 0600);
}

Result<Fd> BlobStore::open_blob(Id blob, int flags) const {
  return open_at(directory_.get(), name_of_blob(blob), flags);
}

void BlobStore::unlink_blob(Id blob) const {
  const std::string name = name_of_blob(blob);
  if (::unlinkat(directory_.get(), name.c_str(), 0) == 0 || errno == ENOENT) return;
  const std::string cause = errno_text(errno);
  log::warning("cannot delete {}/data/{}: {}. It takes space until the next start.",
               printable(options_.directory), name, cause);
}

Result<> BlobStore::sync_blob(int fd) const {
  TRY(sync_fd(fd));
  return sync_fd(directory_.get());
}

Result<> BlobStore::each_blob_on_disk(const std::function<bool(Id)>& visit) const {
  return list_directory(directory_.get(), [&](std::string_view name) {
    Id blob = 0;
    std::from_chars(name.begin(), name.end(), blob, 16);
    return name != name_of_blob(blob) || visit(blob);
  });
}

uint64_t BlobStore::measure(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return 0;
  return round_up(std::min<uint64_t>(status.st_blocks * 512, status.st_size), kPageBytes);
}

bool BlobStore::try_reserve(uint64_t bytes) {
  if (bytes == 0) return true;
  if (options_.limit_bytes != 0 && used_bytes_ + bytes > options_.limit_bytes) return false;
  if (bytes > disk_allowance_bytes_) {
    disk_allowance_bytes_ = std::min(usable_disk_bytes(directory_.get()), bytes + kDiskAllowanceBytes);
    if (bytes > disk_allowance_bytes_) return false;
  }
  disk_allowance_bytes_ -= bytes;
  used_bytes_ += bytes;
  return true;
}

uint64_t BlobStore::free_bytes() const {
  const uint64_t disk = usable_disk_bytes(directory_.get());
  if (options_.limit_bytes == 0) return disk;
  return std::min(disk, options_.limit_bytes - std::min(options_.limit_bytes, used_bytes_));
}

bool BlobStore::is_out_of_inodes() const {
  struct statvfs disk{};
  return ::fstatvfs(directory_.get(), &disk) == 0 && disk.f_files > 0 && disk.f_favail == 0;
}

void BlobStore::unpin(Id node) {
  if (--pins_[node] == 0) pins_.erase(node);
}

void BlobStore::keep_copy(const Version& version) { copies_[version.id] = {version.node, due_in(kKeepCopy)}; }

std::vector<Id> BlobStore::expire_copies(Due until) {
  std::vector<Id> nodes;
  std::erase_if(copies_, [&](const auto& copy) {
    if (copy.second.due > until) return false;
    nodes.push_back(copy.second.node);
    return true;
  });
  return nodes;
}

void BlobStore::tidy(Id id, const Node* node, const std::vector<Step>& steps, bool names_need_content) {
  for (Version version : rows_.versions_of(id)) {
    bool keep_row = false;
    bool keep_blob = false;
    for (const Step& step : steps) {
      if (step.version != version.id) continue;
      keep_row = true;
      keep_blob |= step.kind == OperationKind::file || step.kind == OperationKind::link;
    }
    if (node != nullptr) {
      keep_row |= version.id == node->draft || version.id == node->sealed || version.id == node->receipt;
      keep_blob |= version.id == node->draft;
      const bool read = node->draft == 0 && (is_pinned(id) || copies_.contains(version.id));
      keep_blob |= version.id == node->sealed && (version.delivered_ns == 0 || names_need_content || read);
    }
    if (keep_blob || (keep_row && version.blob == 0)) continue;

    const Garbage blob{std::exchange(version.blob, 0), version.blob_bytes};
    if (keep_row) {
      rows_.update(version);
    } else {
      rows_.erase(version);
    }
    release(blob);
  }
}

void BlobStore::release(Garbage blob) {
  if (blob.blob == 0 || rows_.has_blob(blob.blob)) return;
  ledger_.after_commit([this, blob] {
    garbage_.push_back(blob);
    garbage_bytes_ += blob.bytes;
  });
}

uint64_t BlobStore::delete_garbage(const std::vector<Garbage>& garbage) {
  uint64_t bytes = 0;
  for (const Garbage& item : garbage) {
    // The kernel frees the pages at the last close.
    Result<Fd> last = item.bytes > kReapAsideBytes ? open_blob(item.blob, O_RDONLY) : Fd();
    unlink_blob(item.blob);
    if (last && *last) {
      ++reaping_;
      reaper_.submit([this, fd = std::move(*last)]() mutable {
        fd = Fd();
        --reaping_;
      });
    }
    bytes += item.bytes;
  }
  return bytes;
}

void BlobStore::refund(uint64_t garbage_bytes) {
  garbage_bytes_ -= garbage_bytes;
  used_bytes_ -= garbage_bytes;
}

}  // namespace penstock::spool
