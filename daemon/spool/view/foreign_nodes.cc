#include "spool/view/foreign_nodes.h"

#include <sys/stat.h>

namespace penstock::spool {

NodeStat ForeignNode::status() const {
  return {id,
          seen.attributes,
          seen.ctime_ns,
          has_name ? seen.links : 0,
          seen.size_bytes,
          seen.allocated_bytes,
          seen.identity};
}

const ForeignNode* ForeignNodes::find(Id id) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return nullptr;
  nodes_.splice(nodes_.end(), nodes_, found->second);
  return &*found->second;
}

Id ForeignNodes::child(Id parent, std::string_view text) const {
  const auto found = by_name_.find({parent, text});
  return found == by_name_.end() ? 0 : found->second;
}

Id ForeignNodes::note(Id parent, Sighting seen) {
  Id id = child(parent, seen.name);
  if (id != 0) {
    const Sighting& before = by_id_.at(id)->seen;
    const bool is_same = (before.attributes.mode & S_IFMT) == (seen.attributes.mode & S_IFMT) &&
                         before.identity == seen.identity;
    if (is_same && (open_files_.find(id) == nullptr || before.fingerprint() == seen.fingerprint())) {
      erase(id);
    } else {
      note_absent(parent, seen.name);
      id = 0;
    }
  }
  make_room();
  const auto node = nodes_.insert(nodes_.end(), {id != 0 ? id : ids_.next(), parent, std::move(seen)});
  by_id_.emplace(node->id, node);
  by_name_.emplace(std::pair(parent, std::string_view(node->seen.name)), node->id);
  return node->id;
}

void ForeignNodes::note_absent(Id parent, std::string_view text) {
  if (const auto entry = by_name_.extract({parent, text})) by_id_.at(entry.mapped())->has_name = false;
}

void ForeignNodes::erase(Id id) {
  const auto entry = by_id_.extract(id);
  if (!entry) return;
  const ForeignNode& node = *entry.mapped();
  if (node.has_name) by_name_.erase({node.parent, node.seen.name});
  nodes_.erase(entry.mapped());
}

void ForeignNodes::make_room() {
  constexpr int kMostTries = 4;
  for (int tries = 0; tries < kMostTries && nodes_.size() >= kMost; ++tries) {
    const Id oldest = nodes_.front().id;
    if (kernel_.may_be_in_use(oldest) || open_files_.find(oldest) != nullptr) {
      nodes_.splice(nodes_.end(), nodes_, nodes_.begin());
    } else {
      erase(oldest);
    }
  }
}

}  // namespace penstock::spool
