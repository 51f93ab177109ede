#include "spool/names/tree_walk.h"

namespace penstock::spool {

std::optional<Name> TreeWalk::next(Transaction& tx) {
  while (!levels_.empty()) {
    Level& level = levels_.back();
    std::vector<Name> child = tx.names.children_by_age(level.directory, level.read_up_to, 1);
    if (child.empty()) {
      std::optional<Name> directory = tx.names.find(level.name);
      levels_.pop_back();
      if (directory) return directory;
      continue;
    }
    level.read_up_to = child[0].id;
    if (!tx.nodes.get(child[0].node).is_directory()) return std::move(child[0]);
    levels_.push_back({child[0].id, child[0].node});
  }
  return std::nullopt;
}

}  // namespace penstock::spool
