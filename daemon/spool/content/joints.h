#pragma once

#include <map>
#include <memory>
#include <optional>

#include "spool/content/chores.h"
#include "spool/content/handles.h"

namespace penstock::spool {

/// `echo x >> log` while the peer is down leaves a version whose digest is not known, since the spool has not
/// the start of its last block. This fetches that when the upload's turn has come.
class Joints final : public Chore {
 public:
  Joints(Ledger& ledger, Handles& handles, const BlockMover::Parts& mover_parts)
      : ledger_(ledger), handles_(handles), mover_parts_(mover_parts) {}

  /// See Picker::AwaitJoint.
  Outcome await(const Step& upload) REQUIRES(spool_lock);

  bool is_due() override REQUIRES(spool_lock) { return !jobs_.empty(); }
  void run() override EXCLUDES(spool_lock);

 private:
  struct Job {
    Step upload;
    ChoreCall call;
  };

  void end(const Step& upload, const Result<>& result) EXCLUDES(spool_lock);

  Ledger& ledger_;
  Handles& handles_;
  const BlockMover::Parts mover_parts_;
  /// By step.
  std::map<Id, std::shared_ptr<Job>> jobs_ GUARDED_BY(spool_lock);
  std::map<Id, Error> failures_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
