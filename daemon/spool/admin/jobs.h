#pragma once

#include "spool/api/admin.h"
#include "spool/core.h"

namespace penstock::spool {

/// The jobs that only the spool itself starts, since they take ids.
class Checks : public Jobs {
 public:
  /// Has the receiver confirm that a name is there, once its changes so far have arrived. Whoever owns it.
  /// Call it in a transaction, which many can share.
  virtual Result<> check(uint64_t ticket, Name name) = 0;
};

std::unique_ptr<Jobs> make_jobs(Core& core, const Caller& caller);
std::unique_ptr<Checks> make_checks(Core& core, const Caller& caller);

}  // namespace penstock::spool
