#include "spool/names/kernel_view.h"

#include <algorithm>
#include <utility>

namespace penstock::spool {

void KernelView::set_kernel(std::shared_ptr<Kernel> kernel) {
  const SpoolLock lock(mutex_);
  kernel_ = std::move(kernel);
  lookups_.clear();
  removed_.clear();
  mutex_.signal_progress();
}

void KernelView::set_listener(std::function<void(Id)> listener) {
  const SpoolLock lock(mutex_);
  listener_ = std::move(listener);
}

void KernelView::note_lookup(Transaction& tx, const NodeStat& status) {
  if (S_ISREG(status.attributes.mode) || S_ISLNK(status.attributes.mode)) return;
  tx.after_commit([this, node = status.node]() REQUIRES(spool_lock) {
    if (kernel_) ++lookups_[node];
  });
}

void KernelView::note_removal(Transaction& tx, NodeStat status) {
  status.links = 0;
  tx.after_commit([this, status]() REQUIRES(spool_lock) {
    if (lookups_.contains(status.node)) removed_[status.node] = status;
  });
}

std::optional<NodeStat> KernelView::removed(Id node) const {
  const auto found = removed_.find(node);
  return found == removed_.end() ? std::nullopt : std::optional(found->second);
}

void KernelView::note_forgotten(Id node, uint64_t lookups) {
  const SpoolLock lock(mutex_);
  const auto found = lookups_.find(node);
  if (found == lookups_.end()) return;
  found->second -= std::min(found->second, lookups);
  if (found->second > 0) return;
  lookups_.erase(found);
  removed_.erase(node);
  mutex_.signal_progress();
}

void KernelView::note_changed(Transaction& tx, Id node) {
  tx.after_commit([this, node]() REQUIRES(spool_lock) {
    if (listener_) listener_(node);
  });
}

void KernelView::note_stale(Transaction& tx, const Name& name) {
  tx.after_commit([this, name]() REQUIRES(spool_lock) {
    if (kernel_) stale_names_.push_back(name);
  });
}

void KernelView::drop_stale_names() {
  SpoolLock lock(mutex_);
  const std::vector<Name> names = std::exchange(stale_names_, {});
  const std::shared_ptr<Kernel> kernel = kernel_;
  lock.unlock();
  if (!kernel) return;
  for (const Name& name : names) kernel->drop_name(name.parent, name.text);
}

}  // namespace penstock::spool
