#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "spool/admin/name_claims.h"
#include "spool/admin/reporter.h"
#include "spool/admin/rights.h"
#include "spool/api/admin.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/hold_ups.h"
#include "spool/dispatch/remote_calls.h"
#include "spool/dispatch/sender_state.h"
#include "spool/ledger/ledger.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/view/overlay.h"

namespace penstock::spool {

/// The puts, verifications and checks of one client.
class ClientJobs final : public Jobs {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    Tree& tree;
    Planner& planner;
    SenderState& sender;
    const HoldUps& hold_ups;
    RemoteCalls& calls;
    const OpenFiles& open_files;
    const Reporter& reporter;
    Overlay& overlay;
  };

  ClientJobs(const Parts& parts, const Caller& caller, std::unique_ptr<NameClaims::OnDirectories> claim = {})
      : parts_(parts), rights_(caller), claim_(std::move(claim)) {}
  ~ClientJobs() override;

  std::vector<Result<>> put(std::vector<Put> files) override;
  Result<> verify(uint64_t ticket, const std::string& path, SumKinds kinds) override;
  /// Has the receiver confirm that a name is there, once its changes so far have arrived. Whoever owns it.
  Result<> check(Transaction& tx, uint64_t ticket, Id name_id);

  std::vector<JobResult> collect(Duration longest) override;
  uint64_t done_bytes() override;

 private:
  struct Job {
    uint64_t ticket = 0;
    bool is_put = false;
    std::shared_ptr<RemoteCall> call = std::make_shared<RemoteCall>();
    FileReport file;
  };

  /// A put whose source has been examined.
  struct Source {
    uint64_t ticket = 0;
    std::string path;
    struct stat status{};
    Content content;
    PutTerms terms;
    Id since = 0;
  };

  void start(Transaction& tx, const Step& step, Job job);
  Result<> start_put(Transaction& tx, const Source& source) REQUIRES(spool_lock);
  std::vector<Step> reveals_above(Transaction& tx, const std::string& path);
  void resume_deferred(Transaction& tx, std::vector<JobResult>& results) REQUIRES(spool_lock);
  std::optional<Error> obstacle_to(Transaction& tx, Blockers& blockers, const Step& step, Id since,
                                   bool is_own) const REQUIRES(spool_lock);
  Result<Name> place_for_put(Transaction& tx, const std::string& path, uint32_t mode) REQUIRES(spool_lock);
  Result<FileReport> result_of(Job& job, const Outcome& outcome) const;
  void take_ended(std::vector<JobResult>& results) REQUIRES(spool_lock);
  void fail_stuck(Transaction& tx, std::vector<JobResult>& results) REQUIRES(spool_lock);

  const Parts parts_;
  const Rights rights_;
  const std::unique_ptr<NameClaims::OnDirectories> claim_;
  std::list<Job> jobs_;
  /// `mv new done; penstock put f done`: f would count as delivered while it lies under a hidden name.
  std::list<Source> deferred_;
  uint64_t retry_ = 0;
};

}  // namespace penstock::spool
