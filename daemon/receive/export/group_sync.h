#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/result.h"
#include "receive/export/directory.h"

namespace penstock::receive {

/// Makes any number of new files durable at once, by syncing their whole file system. Its calls block, and
/// one thread at a time may use it.
class GroupSync {
 public:
  /// Call it before writing the files, because a descriptor is not told of errors that somebody else has
  /// collected before it was opened. Nothing unless syncfs() can be trusted where `directory` lies.
  static std::optional<GroupSync> open(const Directory& directory);

  dev_t device() const { return device_; }
  /// If so, it also serves the files that were written for `other`, on the same device.
  bool is_older_than(const GroupSync& other) const { return serial_ < other.serial_; }

  /// Makes what was written since open() durable. An error may concern any of that, and the kernel may have
  /// dropped the pages, so every file must be discarded.
  Result<> sync() &&;

 private:
  GroupSync(Fd fd, dev_t device);

  Fd fd_;
  dev_t device_;
  uint64_t serial_ = 0;
};

/// Whether syncfs() reports every failure. `release` is that of uname().
bool can_trust_syncfs(FileSystemKind kind, std::string_view release);

}  // namespace penstock::receive
