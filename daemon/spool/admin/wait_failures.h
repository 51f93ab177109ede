#pragma once

#include <set>
#include <string>
#include <vector>

#include "spool/admin/discard_log.h"
#include "spool/admin/reporter.h"
#include "spool/admin/rights.h"
#include "spool/admin/scope.h"
#include "spool/dispatch/hold_ups.h"

namespace penstock::spool {

/// What a wait has found that will not be delivered. Each file counts once.
class WaitFailures {
 public:
  WaitFailures(const Reporter& reporter, const Rights& rights) : reporter_(reporter), rights_(rights) {}

  void add_step(Transaction& tx, const Scope& scope, const Step& step, const HoldUp& hold_up);
  void add_if_held_or_lost(Transaction& tx, const Scope& scope, const Name& name) REQUIRES(spool_lock);
  void add_removed(const Scope& scope);
  /// Those in the scope since `began` was taken.
  void add_discards(const Scope& scope, const DiscardLog& log, Id began) REQUIRES(spool_lock);

  void write_to(WaitReport& report) const;
  Result<> first() const;

 private:
  struct Failure {
    Id key = 0;
    FileReport file;
    int code = EIO;
  };

  void add(const Scope& scope, Failure failure);
  void add_lost(const Scope& scope, Id key, std::string path, uint32_t uid, Error error);

  const Reporter& reporter_;
  const Rights& rights_;
  std::set<Id> keys_;
  std::vector<Failure> first_by_path_;
};

}  // namespace penstock::spool
