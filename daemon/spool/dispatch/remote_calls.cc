#include "spool/dispatch/remote_calls.h"

#include "spool/names/tree.h"
#include "spool/queue/queue.h"
#include "spool/store/versions.h"

namespace penstock::spool {

void RemoteCalls::start(Transaction& tx, Step step, const std::shared_ptr<RemoteCall>& call) {
  step.has_caller = true;
  step.change_id = 0;
  step.changed_ns = 0;
  step.ticket = 0;
  Queue::append(tx, step);
  tx.after_commit([this, call, id = step.id]() REQUIRES(spool_lock) {
    call->step = id;
    running_[id] = call;
  });
}

void RemoteCalls::end(Transaction& tx, const Step& step, const Outcome& outcome) {
  Queue::erase(tx, step.id);
  if (step.kind == OperationKind::file) {
    if (outcome.kind == Outcome::Kind::done && outcome.checksum) {
      complete_put(tx, step, *outcome.checksum);
    } else {
      disposal_.drop_draft(tx, step.node);
    }
  }
  Versions::add_sums(tx, step.version, outcome.sums);
  tx.after_commit([this, id = step.id, outcome = outcome]() REQUIRES(spool_lock) mutable {
    if (auto call = running_.extract(id)) ended_.emplace_back(std::move(call.mapped()), std::move(outcome));
  });
}

void RemoteCalls::complete_put(Transaction& tx, const Step& step, const Checksum& checksum) {
  Versions::complete_put(tx, step.version, checksum);
  Node node = tx.nodes.get(step.node);
  node.attributes = step.attributes;
  node.unmasked_permissions.reset();
  node.is_foreign = false;
  node.sealed = node.draft;
  node.receipt = node.draft;
  node.draft = 0;
  Tree::save(tx, node);

  Name name{.id = step.name};
  name.state.content_enqueued();
  Tree::save_state(tx, name);
  if (tx.names.has(name.id)) Tree::set_standing(tx, name.id, Standing::usual);
  kernel_.note_changed(tx, node.id);
}

void RemoteCalls::abandon(Transaction& tx, Id step_id) {
  if (in_flight_.contains(step_id)) {
    tx.after_commit([this, step_id]() REQUIRES(spool_lock) { in_flight_.cancel(step_id); });
  } else if (const std::optional<Step> step = tx.steps.find(step_id)) {
    end(tx, *step, {});
  }
}

void RemoteCalls::announce(Ended ended) {
  for (auto& [call, outcome] : ended) call->outcome = std::move(outcome);
}

}  // namespace penstock::spool
