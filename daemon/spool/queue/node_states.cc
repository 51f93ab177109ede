#include "spool/queue/node_states.h"

#include <optional>

#include "spool/names/owners.h"
#include "spool/names/tree.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// A node's steps run in order, so only the first can be in flight or blocked.
std::optional<FileState> state_of(Transaction& tx, const Node& node, const Debts& debts,
                                  const std::optional<Step>& first) {
  const bool is_change = first && !first->only_reads();
  const bool is_blocked = is_change && first->is_blocked();
  if (node.links == 0 || node.is_local_only()) return std::nullopt;
  if (node.is_directory()) return is_blocked ? std::optional(FileState::blocked) : std::nullopt;

  if (const std::optional<Version> shown = tx.versions.find(node.shown())) {
    if (shown->status == VersionStatus::lost) return FileState::lost;
    if (shown->status == VersionStatus::draft)
      return shown->cause.empty() ? FileState::writing : FileState::held;
  }
  if (debts.last_turn == NameState::Turn::withheld) return FileState::held;
  if (is_blocked) return FileState::blocked;
  if (is_change && first->in_flight) return FileState::sending;
  if (is_change || debts.last_turn != NameState::Turn::idle) return FileState::queued;
  if (first && tx.steps.first_change_of(node.id)) return FileState::queued;
  return node.is_foreign && !node.stands_for_loss() ? std::nullopt : std::optional(FileState::delivered);
}

void derive_node(Transaction& tx, Retention& retention, Id id, const TouchedNode& touched,
                 std::map<Id, Garbage>& loose_blobs) REQUIRES(spool_lock) {
  std::optional<Node> node = tx.nodes.find(id);
  std::vector<Id> versions = touched.versions;
  if (node) versions.push_back(node->sealed);
  if (node && node->missing_since != 0) Queue::retry_barriers(tx);
  if (node && node->links == 0 && !retention.keep_if_pinned(id)) {
    versions.insert(versions.end(), {node->draft, node->receipt});
    Tree::erase(tx, *node);
    node.reset();
  }
  const std::optional<Step> first = tx.steps.first_of(id);
  const Debts debts = node ? tx.names.debts_of(*node, touched.name) : Debts();
  for (const Id version : versions) {
    if (const auto blob = retention.trim(tx, version, {id, node, first, debts.content}))
      loose_blobs[blob->blob] = *blob;
  }
  if (!node) return;
  node->state = state_of(tx, *node, debts, first);
  if (node->links == 0 || (node->draft == 0 && node->state != FileState::lost)) node->missing_since = 0;
  if (!first && node->draft == 0 && !debts.content && !debts.attributes) note_owner_delivered(*node);
  Tree::save(tx, *node);
}

}  // namespace

void derive_nodes(Transaction& tx, Retention& retention, const std::map<Id, TouchedNode>& touched) {
  std::map<Id, Garbage> loose_blobs;
  for (const auto& [id, node] : touched) derive_node(tx, retention, id, node, loose_blobs);
  for (const auto& [id, blob] : loose_blobs) retention.release(tx, blob);
}

}  // namespace penstock::spool
