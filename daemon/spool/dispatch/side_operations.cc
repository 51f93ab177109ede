#include "spool/dispatch/side_operations.h"

#include <utility>

namespace penstock::spool {

std::shared_ptr<Progress> SideOperations::post(Handoff handoff, Done done) {
  handoff.operation.id = ledger_.ids().next();
  handoff.operation.progress = std::make_shared<Progress>();
  callbacks_[handoff.operation.id] = std::move(done);
  alarm_.ring_now();
  return waiting_.emplace_back(std::move(handoff)).operation.progress;
}

std::vector<Handoff> SideOperations::take(bool is_connected) {
  std::vector<Handoff> taken;
  for (Handoff& handoff : std::exchange(waiting_, {})) {
    if (handoff.operation.progress->cancelled) {
      apply({handoff.operation.id, Outcome()});
    } else {
      (is_connected ? taken : waiting_).push_back(std::move(handoff));
    }
  }
  return taken;
}

bool SideOperations::apply(const Answer& answer) {
  const auto callback = callbacks_.extract(answer.first);
  if (callback) callback.mapped()(answer.second);
  return !callback.empty();
}

}  // namespace penstock::spool
