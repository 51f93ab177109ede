#pragma once

#include "spool/api/options.h"
#include "spool/content/chores.h"
#include "spool/content/handles.h"

namespace penstock::spool {

/// Seals what has been written to the files that match `live`, every `live_interval`, though they are open.
class LiveFiles final : public Chore {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    Alarm& dispatcher_alarm;
    Tree& tree;
    const OpenFiles& open_files;
    Handles& handles;
  };

  explicit LiveFiles(const Parts& parts) : parts_(parts) {}

  /// At a start: seals those that were open when the daemon died.
  Result<> recover() EXCLUDES(spool_lock);

  bool is_due() override REQUIRES(spool_lock);
  void run() override EXCLUDES(spool_lock);

 private:
  Result<> send(Call& call, const Handle& handle);

  const Parts parts_;
  Instant next_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
