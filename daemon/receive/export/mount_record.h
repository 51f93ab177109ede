#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/clock.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/runtime.h"
#include "receive/export/directory.h"
#include "receive/export/export_options.h"
#include "receive/export/mount_table.h"

namespace penstock::receive {

/// Remembers, across restarts, under which mount an export lies. After `umount /data` the bare directory
/// would take files too: they would be confirmed, fill the root disk, and vanish at the next `mount /data`.
/// The first mount that it finds is the right one. Thread-safe.
class MountRecord {
 public:
  /// Touches only the state directory, and changes nothing. Fails if the record is of a newer format.
  static Result<std::shared_ptr<MountRecord>> open(const std::string& state_directory,
                                                   const ExportOptions& options,
                                                   const Runtime& runtime = system_runtime());

  /// Opens the root of the export, unless it lies under another mount than the recorded one. The error gives
  /// cause and remedy. Blocks.
  Result<Directory> open_root();

  /// Fails as open_root() would, but it records nothing. Blocks.
  Result<> inspect() const;

  /// If open_root() last refused a mount, makes that the right one, durably, and returns true. Waits for the
  /// state directory, but never for the export.
  Result<bool> acknowledge();

 private:
  /// The mount's id, the device and the inode: cheap to get, but meaningless after a reboot.
  using Glimpse = std::tuple<uint64_t, dev_t, ino_t>;

  MountRecord(std::string path, ExportOptions options, const Runtime& runtime)
      : runtime_(runtime), path_(std::move(path)), options_(std::move(options)) {}
  Result<Directory> open_directory() const;
  Result<> compare(const MountPlace& found) const REQUIRES(mutex_);
  Result<> save(const MountPlace& place) const;
  void save_first() REQUIRES(mutex_);

  const Runtime& runtime_;
  const std::string path_;
  const ExportOptions options_;
  mutable Mutex mutex_;
  std::optional<MountPlace> recorded_ GUARDED_BY(mutex_);  ///< A damaged record is one that no mount matches.
  std::optional<MountPlace> refused_ GUARDED_BY(mutex_);
  std::optional<Glimpse> accepted_ GUARDED_BY(mutex_);
  std::optional<Instant> save_at_ GUARDED_BY(mutex_);  ///< While `recorded_` has yet to reach the disk.
};

}  // namespace penstock::receive
