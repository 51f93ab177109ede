#pragma once

#include <deque>
#include <string>
#include <utility>

#include "base/attributes.h"
#include "spool/ledger/spool_lock.h"
#include "spool/ledger/transaction.h"
#include "spool/names/hidden_names.h"

namespace penstock::spool {

/// What `discard` and `forget` have lately taken out of the ledger. A wait that is under way would otherwise
/// find nothing left to do, and succeed.
class DiscardLog {
 public:
  struct Discard {
    Id at = 0;
    std::string path;
    std::string shown_path;
    Attributes attributes;
  };

  void note_discard(Transaction& tx, const std::string& path, const Attributes& attributes) {
    tx.after_commit([this, discard = Discard{tx.next_id(), path, shown_path(tx, path), attributes}]()
                        REQUIRES(spool_lock) {
                          latest_at_ = discard.at;
                          discards_.push_back(discard);
                          if (discards_.size() <= kMostKept) return;
                          complete_after_ = discards_.front().at;
                          discards_.pop_front();
                        });
  }
  void note_forget(Transaction& tx) {
    tx.after_commit([this, at = tx.next_id()]() REQUIRES(spool_lock) { latest_at_ = at; });
  }

  /// Whether anything has been discarded or forgotten since `id` was taken.
  bool has_any_after(Id id) const REQUIRES(spool_lock) { return latest_at_ > id; }
  /// Whether discards() has every discard since then.
  bool is_complete_after(Id id) const REQUIRES(spool_lock) { return complete_after_ <= id; }
  const std::deque<Discard>& discards() const REQUIRES(spool_lock) { return discards_; }

 private:
  static constexpr size_t kMostKept = 4096;

  std::deque<Discard> discards_ GUARDED_BY(spool_lock);
  Id complete_after_ GUARDED_BY(spool_lock) = 0;
  Id latest_at_ GUARDED_BY(spool_lock) = 0;
};

}  // namespace penstock::spool
