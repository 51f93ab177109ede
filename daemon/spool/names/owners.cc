#include "spool/names/owners.h"

#include <algorithm>

namespace penstock::spool {

void note_chown(Node& node, uint32_t former_owner) {
  std::vector<uint32_t>& owners = node.former_owners;
  if (std::ranges::count(owners, former_owner) > 0) return;
  // The first and the latest are the likeliest to have it at the destination.
  if (owners.size() == Provenance::kMostFormerOwners) owners.erase(owners.begin() + 1);
  owners.push_back(former_owner);
}

void note_owner_delivered(Node& node) {
  // It may still lie in a directory that only root could write to, so the mark of root's hand stays.
  if (!node.former_owners.empty()) node.former_owners.assign(1, node.attributes.uid);
}

void forget_former_owners(Transaction& tx, Id node_id) {
  Node node = tx.nodes.get(node_id);
  if (!node.is_directory()) return;
  note_owner_delivered(node);
  Tree::save(tx, node);
}

void add_directory_owners(Transaction& tx, Tree& tree, Id directory, StepEnd end, Step& step) {
  std::vector<DirectoryOwner>& owners = step.directory_owners;
  const bool of_source = end == StepEnd::source;
  const size_t most = owners.size() + Provenance::kMostDirectoryOwners / 2;
  for (uint16_t levels_up = 1; directory != 0 && owners.size() < most; ++levels_up) {
    const Node node = tx.nodes.get(directory);
    owners.push_back({node.attributes.uid, levels_up, of_source});
    for (const uint32_t uid : node.former_owners) {
      if (uid != node.attributes.uid && owners.size() < most)
        owners.push_back({uid, levels_up, of_source, true});
    }
    directory = tree.parent_of_directory(tx, directory);
  }
}

Provenance provenance_of(Transaction& tx, const Step& step) {
  Provenance provenance;
  if (const std::optional<Node> node = tx.nodes.find(step.node)) {
    provenance = {node->unmasked_permissions, node->group_chosen, node->former_owners};
  }
  const bool has_root_acted = step.user.uid == 0 || !provenance.former_owners.empty() ||
                              std::ranges::any_of(step.directory_owners, &DirectoryOwner::is_former);
  if (!has_root_acted) return provenance;
  std::ranges::copy_if(step.directory_owners, std::back_inserter(provenance.directory_owners),
                       [&](const DirectoryOwner& owner) { return owner.uid != step.user.uid; });
  return provenance;
}

}  // namespace penstock::spool
