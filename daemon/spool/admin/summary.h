#pragma once

#include "spool/admin/reporter.h"
#include "spool/admin/rights.h"
#include "spool/api/admin.h"
#include "spool/api/options.h"
#include "spool/dispatch/inquiries.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/queue.h"
#include "spool/store/blobs.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Answers `status`. Its cost grows with the trouble in the spool, not with the backlog.
class Summarizer {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    const Blobs& blobs;
    const SpaceAccount& account;
    const SenderState& sender;
    const Inquiries& inquiries;
    const InFlight& in_flight;
    const OpenFiles& open_files;
    const Reporter& reporter;
  };

  Summarizer(const Parts& parts, const Caller& caller) : parts_(parts), rights_(caller) {}

  Result<Summary> summarize() EXCLUDES(spool_lock);

 private:
  Summary take_figures(Transaction& tx) REQUIRES(spool_lock);
  void add_report(Transaction& tx, Id node, std::vector<FileReport>& reports) REQUIRES(spool_lock);
  std::vector<std::string> problems(Transaction& tx) REQUIRES(spool_lock);
  void add_blocked_barrier(Transaction& tx, const Step& barrier, Blockers& blockers, Summary& summary);
  Result<> count_blocked(Summary& summary) EXCLUDES(spool_lock);

  const Parts& parts_;
  const Rights rights_;
};

}  // namespace penstock::spool
