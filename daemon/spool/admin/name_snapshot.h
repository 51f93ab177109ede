#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spool/admin/rights.h"
#include "spool/admin/scope.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// The names in some trees at one moment, by their ids, which no rename changes. A walk by path would miss a
/// file that is moved from ahead of it to behind it. A name takes one or two bytes.
class NameSnapshot {
 public:
  NameSnapshot(Transaction& tx, const Rights& rights, const Scopes& scopes);

  /// Reads on, briefly. Returns true once it has all that the trees hold now.
  bool fill(Transaction& tx);

  /// Once it is full: takes a name off it. A directory is left out if a name in it vouches for it.
  std::optional<Id> take();
  uint64_t size() const { return size_; }

 private:
  /// Ascending ids, as the differences between them, seven bits to a byte.
  class IdList {
   public:
    void add(Id id);
    std::optional<Id> take();
    uint64_t size() const { return size_; }

   private:
    std::string bytes_;
    size_t read_bytes_ = 0;
    Id last_added_ = 0;
    Id last_taken_ = 0;
    uint64_t size_ = 0;
  };

  struct Listing {
    Id name = 0;
    bool every_owner = false;
    int64_t ctime_ns = 0;  ///< Of the directory, when its reading began.
    Id read_up_to = 0;
    bool vouched_for = false;
    IdList files;
  };

  void add_directory(Id name, const Node& node, bool every_owner);
  size_t read_page(Transaction& tx);
  void reread_changed(Transaction& tx);

  const Rights& rights_;
  std::map<Id, Listing> listings_;  ///< By the directory's node.
  std::vector<Id> unread_;          ///< Likewise.
  std::vector<Id> single_names_;
  bool was_interrupted_ = false;
  uint64_t size_ = 0;
};

}  // namespace penstock::spool
