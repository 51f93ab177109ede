#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spool/api/options.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"
#include "spool/order/unqueued.h"

namespace penstock::spool {

/// Lets each user's removals pass, in order, once that user's earlier changes have arrived or are stuck.
///
/// If such a change is cancelled, the wait passes to all that the user had done by then:
///
///   cp -r x ckpt-2; rm -r ckpt-1    # the removal waits for ckpt-2
///   cp -r x ckpt-3; rm -r ckpt-2    # and now for ckpt-3
class RemovalOrder {
 public:
  RemovalOrder(const Options& options, Tree& tree, ClosingFiles closing_files)
      : options_(options), tree_(tree), closing_files_(std::move(closing_files)) {}

  enum class Progress { none, more, look_again };
  /// For each round. `is_connected`: the ledger has just heard whether the export carries removals out.
  Progress advance(Transaction& tx, bool is_connected) REQUIRES(spool_lock);

  /// For people: the path of a change that a removal waits for.
  std::optional<std::string> awaited_by(Transaction& tx, const Step& removal) const;

 private:
  /// What a user's changes up to a ticket come to.
  struct Finding {
    std::optional<Step> on_its_way;
    Id first_needed = 0;           ///< The first waiting removal that one of them needs.
    bool has_passed_over = false;  ///< An upload that needs a removal first.
  };

  Progress advance_user(Transaction& tx, const std::vector<Step>& removals) REQUIRES(spool_lock);
  static Finding look_through_queue(Transaction& tx, uint32_t uid, Id after, Id ticket);
  bool hurry_unqueued(Transaction& tx, const Step& removal, Id ticket) const;
  static void let_pass(Transaction& tx, const Step& removal);

  const Options& options_;
  Tree& tree_;
  const ClosingFiles closing_files_;
  /// By user: the change that was last found on its way. The search begins there, and so does not read a
  /// million blocked steps in each round.
  std::map<uint32_t, Id> last_found_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
