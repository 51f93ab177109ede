#pragma once

#include <map>
#include <vector>

#include "spool/admin/scope.h"
#include "spool/content/open_files.h"
#include "spool/dispatch/hold_ups.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// What a wait does about a file that is open for writing at its beginning, and is not sealed meanwhile.
enum class Unclosed { name, await };

/// The files in scope that were open for writing when a wait began. They are followed wherever they are
/// moved.
///
/// With other work queued, `exec 3>d/f; echo new >&3; sleep .3 & exec 3>&-; penstock wait d` sees `f` open at
/// its beginning and closed at its end. So it must await `f`, or it would neither deliver nor name it.
class Latecomers {
 public:
  struct Latecomer {
    const Scope* scope = nullptr;
    Id sealed = 0;  ///< As its node had these two when the ticket was taken, or else at the beginning.
    Id receipt = 0;
    Id ticket = 0;  ///< Taken once it is seen to have been sealed or closed.
  };

  Latecomers(const OpenFiles& open_files, const HoldUps& hold_ups)
      : open_files_(open_files), hold_ups_(hold_ups) {}

  void add_open_files(Transaction& tx, const Scopes& scopes) REQUIRES(spool_lock);
  /// By node.
  const std::map<Id, Latecomer>& all() const { return latecomers_; }

  /// Hurries them along. Returns one that can still advance, or 0.
  Id awaited_file(Transaction& tx, const WaitStart& start, Unclosed unclosed) REQUIRES(spool_lock);

 private:
  bool awaits(Transaction& tx, Id node_id, Latecomer& latecomer, const WaitStart& start, Unclosed unclosed)
      REQUIRES(spool_lock);

  const OpenFiles& open_files_;
  const HoldUps& hold_ups_;
  std::map<Id, Latecomer> latecomers_;
};

}  // namespace penstock::spool
