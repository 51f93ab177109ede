#pragma once

#include <atomic>
#include <memory>

#include "base/event_loop.h"
#include "spool/admin/old_names.h"
#include "spool/ledger/alarm.h"

namespace penstock::spool {

/// Forgets names as they outlive `receipt_lifetime`, in passes over the tree on a thread of its own. Make and
/// destroy it on the loop's thread, or while the loop does not run.
class ReceiptExpiry {
 public:
  ReceiptExpiry(EventLoop& loop, const OldNames::Parts& parts, Duration lifetime);
  ~ReceiptExpiry() { is_stopping_ = true; }

 private:
  /// Returns the number of names that stay.
  Result<uint64_t> run_pass() EXCLUDES(spool_lock);
  Duration rest_after(uint64_t kept_names) const;

  const OldNames::Parts parts_;
  const Duration lifetime_;
  std::atomic<bool> is_stopping_ = false;
  Alarm alarm_;
  const std::unique_ptr<Executor> executor_;
};

}  // namespace penstock::spool
