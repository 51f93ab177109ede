#include "spool/admin/latecomers.h"

#include "spool/queue/planner.h"

namespace penstock::spool {

void Latecomers::add_open_files(Transaction& tx, const Scopes& scopes) {
  for (const auto& [id, file] : open_files_.all()) {
    if (file->writers == 0) continue;
    for (const Name& name : tx.names.of(id)) {
      const Scope* const scope = scope_containing(tx, scopes, name);
      if (scope == nullptr) continue;
      const Node node = tx.nodes.get(id);
      latecomers_.try_emplace(id, Latecomer{scope, node.sealed, node.receipt});
    }
  }
}

Id Latecomers::awaited_file(Transaction& tx, const WaitStart& start, Unclosed unclosed) {
  Id awaited = 0;
  for (auto& [node, latecomer] : latecomers_) {
    if (awaits(tx, node, latecomer, start, unclosed)) awaited = node;
  }
  return awaited;
}

bool Latecomers::awaits(Transaction& tx, Id node_id, Latecomer& latecomer, const WaitStart& start,
                        Unclosed unclosed) {
  const std::optional<Node> node = tx.nodes.find(node_id);
  if (!node || node->links == 0) return false;
  const OpenFile* const file = open_files_.find(node_id);
  // A version that gives way to the next before it has arrived passes the wait on. One that arrives ends it.
  const bool has_news =
      node->sealed != latecomer.sealed && (latecomer.ticket == 0 || node->receipt == latecomer.receipt);
  const bool is_owed = latecomer.ticket == 0 || node->sealed == 0;
  if (!has_news && is_owed && file != nullptr) {
    if (file->closed_at != 0) return true;
    if (file->writers > 0) return unclosed == Unclosed::await;
  }
  if (has_news || latecomer.ticket == 0)
    latecomer = {latecomer.scope, node->sealed, node->receipt, tx.next_id()};

  bool is_pending = false;
  for (const Name& name : tx.names.of(node_id)) {
    if (!name.state.will_bring(latecomer.ticket)) continue;
    Planner::hurry(tx, name);
    is_pending = true;
  }
  Blockers blockers;
  for (const Step& step : tx.steps.changes_of(node_id)) {
    if (step.change_id <= latecomer.ticket && !hold_ups_.of(tx, blockers, step, start)) return true;
  }
  return is_pending;
}

}  // namespace penstock::spool
