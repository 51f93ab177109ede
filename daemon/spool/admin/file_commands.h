#pragma once

#include <vector>

#include "spool/admin/discard_log.h"
#include "spool/admin/reporter.h"
#include "spool/admin/rights.h"
#include "spool/api/options.h"
#include "spool/content/handles.h"
#include "spool/content/open_files.h"
#include "spool/ledger/ledger.h"
#include "spool/names/kernel_view.h"
#include "spool/queue/disposal.h"
#include "spool/queue/withdrawal.h"

namespace penstock::spool {

/// What a person can decide about one file. A bool tells whether the file was in a state for it.
class FileCommands {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    Tree& tree;
    KernelView& kernel;
    Planner& planner;
    Withdrawal& withdrawal;
    Disposal& disposal;
    Barriers& barriers;
    const OpenFiles& open_files;
    Handles& handles;
    const Reporter& reporter;
    DiscardLog& discards;
  };

  explicit FileCommands(const Parts& parts) : parts_(parts) {}

  /// Seals a held draft as it is; or else lets a blocked file replace what it was sparing at the destination.
  Result<bool> publish(Id name_id) EXCLUDES(spool_lock);
  /// Lets the barriers of a name, or the removals at and below a path that has none, go without what they
  /// wait for. Returns whether there were any.
  Result<bool> overrule_barriers(const Rights& rights, const std::string& path) EXCLUDES(spool_lock);
  bool publish_step(Transaction& tx, const Step& step) const;

  /// Gives up what is held, lost or blocked. An earlier good version stays or comes back, and nothing is ever
  /// removed at the destination.
  Result<bool> discard(const Rights& rights, Id name_id) EXCLUDES(spool_lock);
  /// For a blocked step whose name has left the mount.
  void discard_step(Transaction& tx, const Step& step);

  /// Takes a delivered name, or a directory that has become empty and is not in use, off the listing.
  Result<bool> forget(Id name_id) EXCLUDES(spool_lock);
  bool can_forget(Transaction& tx, const Name& name) const REQUIRES(spool_lock);

 private:
  Result<bool> try_discard(Transaction& tx, const Rights& rights, Id name_id) REQUIRES(spool_lock);
  void give_up_steps(Transaction& tx, const Name& target, const std::vector<Step>& steps);
  void disown(Transaction& tx, Name name);

  const Parts parts_;
};

}  // namespace penstock::spool
