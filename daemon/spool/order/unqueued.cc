#include "spool/order/unqueued.h"

#include <algorithm>
#include <utility>

namespace penstock::spool {
namespace {

constexpr size_t kMostSettling = 2048;

}  // namespace

Unqueued::Unqueued(Transaction& tx, Tree& tree, Id ticket, const std::map<Id, Id>& closing) {
  for (const Node& node : tx.nodes.missing(ticket)) {
    const Id opened_at = node.state == FileState::writing ? node.draft : 0;
    add_names_of(tx, tree, node,
                 {.kind = Kind::missing, .change_id = node.missing_since, .opened_at = opened_at});
  }
  for (const auto& [node, closed_at] : closing) {
    const Change change = closed_at != 0 ? Change{.kind = Kind::closing, .change_id = closed_at}
                                         : Change{.kind = Kind::missing, .change_id = node};
    add_names_of(tx, tree, tx.nodes.get(node), change);
  }

  std::vector<Name> settling = tx.names.unqueued(ticket, {}, kMostSettling);
  if (settling.size() == kMostSettling) overflow_ = std::exchange(settling, {});
  for (const Name& name : settling) {
    // A hidden directory is found under the name that it is to get.
    changes_.push_back({.path = tree.place_of(tx, name.parent, name.text).path,
                        .change_id = name.state.change_id(),
                        .name = name.id});
  }
  std::ranges::stable_sort(changes_, {}, &Change::path);
}

void Unqueued::add_names_of(Transaction& tx, Tree& tree, const Node& node, Change change) {
  change.owner = node.attributes.uid;
  for (const Name& name : tx.names.of(node.id)) {
    Place place = tree.place_of(tx, name);
    if (place.is_withheld) continue;
    change.path = std::move(place.path);
    change.name = name.id;
    changes_.push_back(change);
  }
}

bool Unqueued::has_any_below(std::string_view directory) const {
  const PathRange range = PathRange::below(directory);
  const auto first = std::ranges::lower_bound(changes_, range.low, {}, &Change::path);
  return first != changes_.end() && range.contains(first->path);
}

std::vector<Unqueued::Change> Unqueued::in(const BarrierScope& scope) const {
  const auto counts = [&](const Change& change) {
    if (change.change_id > scope.ticket() || change.name == scope.barrier().name) return false;
    const bool was_open = change.opened_at != 0 && change.opened_at < scope.ticket();
    return change.kind != Kind::missing || (scope.depends_on(change.owner) && !was_open);
  };
  std::vector<Change> found;
  for (const PathRange& range : scope.ranges()) {
    std::copy_if(std::ranges::lower_bound(changes_, range.low, {}, &Change::path),
                 std::ranges::lower_bound(changes_, range.high, {}, &Change::path), std::back_inserter(found),
                 counts);
  }
  std::ranges::stable_sort(found, {}, &Change::kind);
  return found;
}

}  // namespace penstock::spool
