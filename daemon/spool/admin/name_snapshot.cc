#include "spool/admin/name_snapshot.h"

#include <utility>

namespace penstock::spool {
namespace {

constexpr size_t kSnapshotPage = 256;
/// Requests to the mount wait while these are read.
constexpr size_t kNamesPerSlice = 2048;

constexpr unsigned kBitsPerByte = 7;
constexpr Id kMoreFollows = Id{1} << kBitsPerByte;

}  // namespace

void NameSnapshot::IdList::add(Id id) {
  Id rest = id - std::exchange(last_added_, id);
  for (; rest >= kMoreFollows; rest /= kMoreFollows)
    bytes_ += static_cast<char>(rest % kMoreFollows + kMoreFollows);
  bytes_ += static_cast<char>(rest);
  ++size_;
}

std::optional<Id> NameSnapshot::IdList::take() {
  if (size_ == 0) return std::nullopt;
  --size_;
  for (unsigned shift = 0;; shift += kBitsPerByte) {
    const Id byte = static_cast<unsigned char>(bytes_[read_bytes_++]);
    last_taken_ += (byte % kMoreFollows) << shift;
    if (byte < kMoreFollows) return last_taken_;
  }
}

NameSnapshot::NameSnapshot(Transaction& tx, const Rights& rights, const Scopes& scopes) : rights_(rights) {
  // A tree inside another is read once, and then for the wider circle of owners.
  for (const Scope& scope : scopes) {
    if (!scope.is_directory()) {
      single_names_.push_back(scope.name());
    } else if (const std::optional<Node> node = tx.nodes.find(scope.node())) {
      add_directory(scope.name(), *node, scope.has_every_owner());
    }
  }
}

void NameSnapshot::add_directory(Id name, const Node& node, bool every_owner) {
  const auto known = listings_.find(node.id);
  if (known != listings_.end() && (known->second.every_owner || !every_owner)) return;
  listings_[node.id] = {.name = name, .every_owner = every_owner, .ctime_ns = node.ctime_ns};
  unread_.push_back(node.id);
}

size_t NameSnapshot::read_page(Transaction& tx) {
  const Id directory = unread_.back();
  Listing& listing = listings_.at(directory);
  const std::vector<Name> page = tx.names.children_by_age(directory, listing.read_up_to, kSnapshotPage);
  if (page.size() < kSnapshotPage) unread_.pop_back();
  for (const Name& name : page) {
    listing.read_up_to = name.id;
    const auto node = tx.nodes.get(name.node);
    const bool was_sent = !node.is_foreign && !node.is_local_only();
    const bool counts = node.stands_for_loss() ||
                        (was_sent && (listing.every_owner || rights_.may_have_written(node.attributes)));
    listing.vouched_for |= counts;
    if (node.is_directory()) {
      add_directory(name.id, node, listing.every_owner);
    } else if (counts) {
      listing.files.add(name.id);
    }
  }
  return page.size() + 1;
}

void NameSnapshot::reread_changed(Transaction& tx) {
  for (auto& [directory, listing] : listings_) {
    const std::optional<Node> node = tx.nodes.find(directory);
    if (!node || node->ctime_ns == listing.ctime_ns) continue;
    listing = {.name = listing.name, .every_owner = listing.every_owner};
    unread_.push_back(directory);
  }
  while (!unread_.empty()) read_page(tx);
}

bool NameSnapshot::fill(Transaction& tx) {
  for (size_t read = 0; !unread_.empty(); read += read_page(tx)) {
    if (read < kNamesPerSlice) continue;
    was_interrupted_ = true;
    return false;
  }
  if (was_interrupted_) reread_changed(tx);
  for (const auto& [directory, listing] : listings_) {
    size_ += listing.files.size();
    const std::optional<Node> node = tx.nodes.find(directory);
    const bool counts = node && !node->is_foreign && (listing.every_owner || rights_.owns(node->attributes));
    if (((counts && !listing.vouched_for) || (node && node->stands_for_loss())) && listing.name != 0)
      single_names_.push_back(listing.name);
  }
  size_ += single_names_.size();
  return true;
}

std::optional<Id> NameSnapshot::take() {
  if (size_ == 0) return std::nullopt;
  --size_;
  for (; !listings_.empty(); listings_.erase(listings_.begin())) {
    if (const std::optional<Id> file = listings_.begin()->second.files.take()) return file;
  }
  const Id name = single_names_.back();
  single_names_.pop_back();
  return name;
}

}  // namespace penstock::spool
