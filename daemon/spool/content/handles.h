#pragma once

#include <functional>
#include <memory>

#include "spool/api/call.h"
#include "spool/content/call_waiter.h"
#include "spool/content/draft_writer.h"
#include "spool/content/open_files.h"

namespace penstock::spool {

/// Makes and ends the handles on regular files.
class Handles {
 public:
  enum class Access { read, write, seal };

  Handles(OpenFiles& open_files, CallWaiter& waiter, const DraftWriter::Parts& writer_parts)
      : ledger_(writer_parts.ledger),
        retention_(writer_parts.retention),
        open_files_(open_files),
        waiter_(waiter),
        writer_parts_(writer_parts) {}

  /// Each handle must be released.
  Result<std::unique_ptr<Handle>> open(Call& call, Id node_id, Access access) EXCLUDES(spool_lock);
  /// For a file that has just been created with `content`, or without it, that is known to be open.
  std::unique_ptr<Handle> add(Id node, bool writable, FileContent content = {}) REQUIRES(spool_lock);
  /// The last writer's release seals the file, unless it is in doubt.
  void release(Call& call, std::unique_ptr<Handle> handle) EXCLUDES(spool_lock);

  DraftWriter writer(Call& call, const Handle& handle) EXCLUDES(spool_lock) {
    return {writer_parts_, call, handle.file};
  }

  /// Seals a held file as it is.
  Result<> seal_held(Call& call, Id node) EXCLUDES(spool_lock);
  /// As DraftWriter::sync(), for a file that need not be open.
  Result<> sync_content(Call& call, Id node) EXCLUDES(spool_lock);

  /// For the spool's own work on a file that need not be open, or even exist: runs `work` with a handle that
  /// only reads.
  Result<> with_file(Call& call, Id node, const std::function<Result<>(const Handle&)>& work)
      EXCLUDES(spool_lock);

 private:
  void release_writer(Call& call, Handle& handle) EXCLUDES(spool_lock);

  Ledger& ledger_;
  Retention& retention_;
  OpenFiles& open_files_;
  CallWaiter& waiter_;
  const DraftWriter::Parts writer_parts_;
};

}  // namespace penstock::spool
