#pragma once

#include <list>
#include <memory>
#include <vector>

#include "base/sums.h"
#include "direct/direct_outbox.h"
#include "spool/api/admin.h"

namespace penstock::direct {

/// The puts of one connection.
class DirectJobs final : public spool::Jobs {
 public:
  DirectJobs(DirectOutbox& outbox, SumKinds sums) : outbox_(outbox), sums_(sums) {}

  std::vector<Result<>> put(std::vector<spool::Put> files) override;
  Result<> verify(uint64_t ticket, const std::string& path, SumKinds kinds) override;
  std::vector<spool::JobResult> collect(Duration longest) override;
  uint64_t done_bytes() override;

 private:
  struct Job {
    uint64_t ticket = 0;
    spool::FileReport file;
    std::unique_ptr<PostedOperation> posted;
  };

  Result<> start(spool::Put file);

  DirectOutbox& outbox_;
  const SumKinds sums_;
  std::list<Job> jobs_;
  uint64_t seen_endings_ = 0;
};

/// The error for what only a spool can do.
Failure needs_a_mount();

}  // namespace penstock::direct
