#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "spool/api/file_system.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// What the kernel remembers of the tree, and the means to correct that.
class KernelView {
 public:
  explicit KernelView(SpoolMutex& mutex) : mutex_(mutex) {}

  /// Null while nothing is mounted. Call it without the lock.
  std::shared_ptr<Kernel> kernel() const REQUIRES(spool_lock) { return kernel_; }
  void set_kernel(std::shared_ptr<Kernel> kernel) EXCLUDES(spool_lock);
  void set_listener(std::function<void(Id)> listener) EXCLUDES(spool_lock);

  /// The kernel is about to be told of a node. What it opens without the spool's knowledge is counted.
  void note_lookup(Transaction& tx, const NodeStat& status);
  void note_forgotten(Id node, uint64_t lookups) EXCLUDES(spool_lock);
  /// Whether a program may be working in a directory, which must then stay in the listing. That is so while
  /// the kernel knows the directory.
  bool may_be_in_use(Id directory) const REQUIRES(spool_lock) { return lookups_.contains(directory); }

  /// `exec 3< d; rmdir d; stat /dev/fd/3`: a node that is counted is remembered as it is now, without links.
  void note_removal(Transaction& tx, NodeStat status);
  std::optional<NodeStat> removed(Id node) const REQUIRES(spool_lock);

  /// The node has changed behind the kernel's back.
  void note_changed(Transaction& tx, Id node);
  /// A name has left the listing behind the kernel's back, while its node stays.
  void note_stale(Transaction& tx, const Name& name);
  /// Has the kernel drop those. Otherwise, for as long as it remembers `g`,
  /// `ln f g; penstock forget g; echo x > g` would write to `f`.
  void drop_stale_names() EXCLUDES(spool_lock);

 private:
  SpoolMutex& mutex_;
  std::shared_ptr<Kernel> kernel_ GUARDED_BY(spool_lock);
  std::function<void(Id)> listener_ GUARDED_BY(spool_lock);
  /// The directories, FIFOs and sockets that the kernel knows, and how often it was told of each.
  std::unordered_map<Id, uint64_t> lookups_ GUARDED_BY(spool_lock);
  std::unordered_map<Id, NodeStat> removed_ GUARDED_BY(spool_lock);
  std::vector<Name> stale_names_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
