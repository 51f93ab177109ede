#include "spool/ledger/changes.h"

#include <tuple>

namespace penstock::spool {
namespace {

/// What a node's state depends on. A directory whose times change is not looked at again.
auto inputs_of(const Node& node) {
  return std::tie(node.links, node.draft, node.sealed, node.receipt, node.attributes.uid, node.former_owners,
                  node.missing_since, node.is_foreign);
}

std::optional<Step> copy_of(const Step* step) {
  return step != nullptr ? std::optional(*step) : std::nullopt;
}

}  // namespace

void Changes::note(const Node* before, const Node* after) {
  for (const auto& [node, sign] : {std::pair(before, -1), std::pair(after, 1)}) {
    if (node == nullptr || !node->state) continue;
    FileDelta& delta = file_counts[{node->attributes.uid, *node->state}];
    delta.files += sign;
    delta.bytes += sign * static_cast<int64_t>(node->size_bytes);
  }
  if (after == nullptr || (before != nullptr && inputs_of(*before) == inputs_of(*after))) return;
  TouchedNode& touched = touched_nodes[after->id];
  if (before == nullptr) return;
  for (const auto role : {&Node::draft, &Node::sealed, &Node::receipt}) {
    if (before->*role != 0 && before->*role != after->*role) touched.versions.push_back(before->*role);
  }
}

void Changes::note(const Name* before, const Name* after) {
  const Name& name = after != nullptr ? *after : *before;
  touched_nodes[name.node].name = name.id;
  const NameState state = after != nullptr ? after->state : NameState();
  are_urgent |= state.will_bring(kLastId) && !state.is_settling();
  if (are_observed) names.push_back({name.id, state});
}

void Changes::note(const Version* before, const Version* after) {
  touched_nodes.try_emplace(after != nullptr ? after->node : before->node);
}

void Changes::note(const Step* before, const Step* after) {
  for (const auto& [step, sign] : {std::pair(before, -1), std::pair(after, 1)}) {
    if (step != nullptr) step_counts[{step->attributes.uid, step->user.uid}] += sign;
  }
  if (are_observed) steps.push_back({copy_of(before), copy_of(after)});
  if (before == nullptr) {
    are_urgent |= after->has_caller;
    if (after->node != 0) touched_nodes.try_emplace(after->node);
    return;
  }
  are_urgent |= after != nullptr && before->is_delayed() && !after->is_delayed();
  are_urgent |= after != nullptr && after->ticket < before->ticket;
  if (before->node == 0) return;
  if (after == nullptr || after->version != before->version || after->kind != before->kind) {
    touched_nodes[before->node].versions.push_back(before->version);
  } else if (after->in_flight != before->in_flight || after->is_blocked() != before->is_blocked()) {
    touched_nodes.try_emplace(before->node);
  }
}

}  // namespace penstock::spool
