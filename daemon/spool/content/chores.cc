#include "spool/content/chores.h"

#include <utility>

namespace penstock::spool {

void Chores::start_due() {
  SpoolLock lock(ledger_.mutex());
  has_missed_round_ = is_running_;
  if (is_running_) return;
  std::vector<Chore*> due;
  for (Chore* const chore : chores_) {
    if (chore->is_due()) due.push_back(chore);
  }
  if (due.empty()) return;
  is_running_ = true;
  lock.unlock();
  executor_->submit([this, due = std::move(due)] {
    for (Chore* const chore : due) chore->run();
    const SpoolLock again(ledger_.mutex());
    is_running_ = false;
    ledger_.mutex().signal_progress();
    if (has_missed_round_) alarm_.ring_now();
  });
}

}  // namespace penstock::spool
