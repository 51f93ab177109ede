#pragma once

#include <list>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/findings.h"
#include "spool/api/file_system.h"
#include "spool/content/open_files.h"
#include "spool/names/kernel_view.h"

namespace penstock::spool {

/// Something at the destination that has been looked up, and not changed. The ledger does not know it.
struct ForeignNode {
  Id id = 0;
  Id parent = 0;  ///< Another of these, or a directory in the ledger.
  Sighting seen;  ///< With its name.
  bool has_name = true;

  NodeStat status() const;
};

/// Those that were used last, and all that are in use. The kernel may remember others: it gets ESTALE for
/// them, and looks their paths up again. The pointers that it gives last until the next change.
class ForeignNodes {
 public:
  static constexpr size_t kMost = 65536;

  ForeignNodes(Ids& ids, const KernelView& kernel, const OpenFiles& open_files)
      : ids_(ids), kernel_(kernel), open_files_(open_files) {}

  const ForeignNode* find(Id id) REQUIRES(spool_lock);
  /// 0 if none is known.
  Id child(Id parent, std::string_view text) const REQUIRES(spool_lock);

  /// Records what has a name now. Another file gets another id, and so does a change to one that is open, so
  /// that the kernel never has pages of two versions in one cache.
  Id note(Id parent, Sighting seen) REQUIRES(spool_lock);
  /// The node stays for those who have it open.
  void note_absent(Id parent, std::string_view text) REQUIRES(spool_lock);
  void erase(Id id) REQUIRES(spool_lock);

 private:
  using Nodes = std::list<ForeignNode>;

  void make_room() REQUIRES(spool_lock);

  Ids& ids_;
  const KernelView& kernel_;
  const OpenFiles& open_files_;
  Nodes nodes_ GUARDED_BY(spool_lock);  ///< The one that was used last is at the end.
  std::unordered_map<Id, Nodes::iterator> by_id_ GUARDED_BY(spool_lock);
  std::map<std::pair<Id, std::string_view>, Id> by_name_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
