#include "receive/export/mount_record.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/linux_abi.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/path.h"
#include "base/result.h"
#include "base/runtime.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_options.h"
#include "receive/export/mount_table.h"

namespace penstock::receive {
namespace {

/// The file is this line, then one with the three words of a MountPlace.
constexpr std::string_view kMountMagic = "penstock mount ";
constexpr std::string_view kMountHead = "penstock mount 1\n";

constexpr Duration kSaveAgainAfter = std::chrono::minutes(1);

bool is_mount_point(const Directory& directory) {
  struct statx status{};
  if (::statx(directory.fd(), "", AT_EMPTY_PATH, 0, &status) == 0 &&
      (status.stx_attributes_mask & linux_abi::kStatxAttributeMountRoot) != 0) {
    return (status.stx_attributes & linux_abi::kStatxAttributeMountRoot) != 0;
  }
  // Before Linux 5.8, which leaves a bind mount within one file system unrecognised.
  const auto above = directory.look_up("..");
  return above && *above && (*above)->st_dev != directory.id().device;
}

/// 0 before Linux 5.8.
uint64_t quick_mount_id(const Directory& directory) {
  struct statx status{};
  if (::statx(directory.fd(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, linux_abi::kStatxMountId, &status) != 0)
    return 0;
  return (status.stx_mask & linux_abi::kStatxMountId) != 0 ? linux_abi::mount_id_in(status) : 0;
}

std::string describe_mount(const MountPlace& place) {
  const std::string part = place.root == "/" ? "" : fmt::format(", its directory {}", printable(place.root));
  return fmt::format("{} ({}{})", printable(place.point), printable(place.type), part);
}

}  // namespace

Result<std::shared_ptr<MountRecord>> MountRecord::open(const std::string& state_directory,
                                                       const ExportOptions& options, const Runtime& runtime) {
  // An export that is given another path in the configuration starts afresh.
  Hash hash;
  hash.update(bytes_of(options.name + '\0' + options.path));
  const std::string path = join_path(state_directory, "mount-" + hash.digest().hex().substr(0, 16));
  std::shared_ptr<MountRecord> record(new MountRecord(path, options, runtime));

  const Result<std::string> content = read_small_file(path);
  if (!content && content.error().code == ENOENT) return record;
  if (!content) {
    return fail(content.error().code, "{}. Give the state_dir to the daemon's user.",
                content.error().message);
  }
  if (content->starts_with(kMountMagic) && !content->starts_with(kMountHead)) {
    return fail(EPROTONOSUPPORT, "{} was written by a newer Penstock. Upgrade, or remove the file.",
                printable(path));
  }
  const Lock lock(record->mutex_);
  MountPlace& place = record->recorded_.emplace();
  if (content->starts_with(kMountHead)) {
    std::istringstream(content->substr(kMountHead.size())) >> place.point >> place.root >> place.type;
  }
  return record;
}

Result<Directory> MountRecord::open_directory() const {
  Result<Fd> fd = open_path(options_.path, O_PATH | O_DIRECTORY);
  if (!fd) {
    return fail(fd.error().code,
                "the export \"{}\" is unusable: {}. Create or mount it on the receiver, or correct its path.",
                printable(options_.name), fd.error().message);
  }
  Directory root = TRY(Directory::adopt(std::move(*fd), ""));
  if (options_.mount_point && !is_mount_point(root)) {
    return fail(ENODEV,
                "the export \"{}\" sets mount_point, but nothing is mounted at {}. Mount it on the receiver.",
                printable(options_.name), printable(options_.path));
  }
  return root;
}

Result<Directory> MountRecord::open_root() {
  // Opened anew each time: a descriptor that was kept would keep its file system from being unmounted.
  Directory root = TRY(open_directory());
  const Glimpse glimpse{quick_mount_id(root), root.id().device, root.id().inode};
  const Lock lock(mutex_);
  if (glimpse != accepted_) {
    const MountPlace found = TRY(find_mount_place(root.fd()));
    if (!recorded_) {
      recorded_ = found;
      save_at_ = runtime_.now();
    }
    refused_ = found;
    TRY(compare(found));
    accepted_ = glimpse;
  }
  refused_.reset();
  if (save_at_ && runtime_.now() >= *save_at_) save_first();
  return root;
}

Result<> MountRecord::inspect() const {
  const MountPlace found = TRY(find_mount_place(TRY(open_directory()).fd()));
  const Lock lock(mutex_);
  return compare(found);
}

Result<bool> MountRecord::acknowledge() {
  const Lock lock(mutex_);
  if (!refused_) return false;
  TRY(save(*refused_));
  log::info("the export \"{}\" now belongs under the mount point {}", printable(options_.name),
            describe_mount(*refused_));
  recorded_ = std::exchange(refused_, std::nullopt);
  accepted_.reset();
  save_at_.reset();
  return true;
}

Result<> MountRecord::compare(const MountPlace& found) const {
  if (!recorded_ || found == recorded_) return {};
  const std::string before = recorded_->type.empty()
                                 ? fmt::format("the record of where it lay, {}, is damaged", printable(path_))
                                 : "it used to lie under " + describe_mount(*recorded_);
  return fail(ENODEV,
              "the export \"{}\" at {} lies under the mount point {}, but {}. Mount its file system on the "
              "receiver or, if this is the right one, run `penstock acknowledge` there.",
              printable(options_.name), printable(options_.path), describe_mount(found), before);
}

Result<> MountRecord::save(const MountPlace& place) const {
  const std::string directory(parent_of(path_));
  const std::string draft = path_ + ".new";
  const Result<> saved = [&]() -> Result<> {
    TRY(make_directories(directory, 0700));
    const Fd file = TRY(open_path(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_SYNC, 0600));
    const std::string content = fmt::format("{}{} {} {}\n", kMountHead, place.point, place.root, place.type);
    TRY(write_at(file.get(), bytes_of(content), 0));
    if (::rename(draft.c_str(), path_.c_str()) != 0) return fail_errno("cannot replace it");
    return sync_fd(TRY(open_path(directory, O_RDONLY | O_DIRECTORY)).get());
  }();
  if (saved) return {};
  return fail(saved.error().code,
              "cannot record the mount of the export \"{}\" in {}: {}. Repair the state_dir.",
              printable(options_.name), printable(path_), saved.error().message);
}

void MountRecord::save_first() {
  // A full state directory is no reason to refuse files: while this run lasts, its memory serves.
  if (const Result<> saved = save(*recorded_); !saved) {
    log::warning("{}", saved.error().message);
    save_at_ = runtime_.now() + kSaveAgainAfter;
    return;
  }
  save_at_.reset();
}

}  // namespace penstock::receive
