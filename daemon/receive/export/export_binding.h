#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/result.h"
#include "base/runtime.h"
#include "receive/export/directory.h"
#include "receive/export/directory_syncs.h"
#include "receive/export/export_options.h"
#include "receive/export/lenders.h"
#include "receive/export/mount_record.h"
#include "receive/export/running_sums.h"
#include "receive/export/sync_marks.h"
#include "receive/export/temporary_sweeper.h"
#include "wire/messages.h"

namespace penstock::receive {

/// One sender's link to one export, as the blocking threads see it.
struct ExportBinding {
  const Runtime& runtime;
  const ExportOptions& options;
  DirectorySyncs& syncs;
  TemporarySweeper& sweeper;
  std::string writer_id;  ///< In hexadecimal, as is the next.
  std::string spool_id;
  std::string subdirectory;
  std::string node;           ///< Printable.
  Capabilities capabilities;  ///< Those that both ends have.
  std::shared_ptr<MountRecord> mount_record;
  bool has_standby = false;  ///< The sender has other addresses.
  /// With a standby: the Anchor whose storage id the sender has accepted. Set before its first request.
  std::optional<FileId> anchor;
  /// With a standby: until then this process has been running without a break. The loop moves it on.
  std::atomic<Instant> awake_until = Instant::max();
  /// The link has ended: long reads should give up.
  std::atomic<bool> cancelled = false;
  const std::shared_ptr<Handovers> handovers = std::make_shared<Handovers>();
  const std::unique_ptr<LiveSums> live_sums = std::make_unique<LiveSums>();
  const std::unique_ptr<SyncMarks> sync_marks = std::make_unique<SyncMarks>();

  /// As MountRecord::open_root(). Also fails if the files would no longer go to `anchor`.
  Result<Directory> open_root() const;
  /// Whether the sender may have gone on with another receiver. This is for what cannot wait for a Pong.
  bool may_be_left_behind() const { return has_standby && (cancelled || runtime.now() > awake_until.load()); }

  std::string temporary_name(uint64_t version) const;
  /// Whether the request is, or stands in for, a removal that the export allows.
  bool may_remove_for(const wire::Request& request) const {
    return (request.action == wire::Action::remove || request.replaces_removed) && options.allow_delete &&
           (options.overwrite || !request.unconfirmed);
  }
  bool may_overwrite_for(const wire::Request& request) const {
    return options.overwrite || may_remove_for(request);
  }
  /// Whether the export preserves owners, and `uid` has the request's object or had it before a chown.
  bool is_owner_in(const wire::Request& request, uint32_t uid) const;
};

}  // namespace penstock::receive
