#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spool/ledger/path_range.h"
#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// A change that will not arrive, since its name was removed or replaced first.
struct Cancellation {
  Id id = 0;  ///< Taken at that removal.
  std::string path;
  Id change_id = 0;
  std::optional<uint32_t> uid;  ///< Whose change it was. None for a directory that only went by another name.
  bool is_also_roots = false;
  Id step = 0;  ///< While this is in the queue the change may still arrive, and the row does not count.
};

/// They are kept while there is a barrier that may have waited for them.
class CancellationRows {
 public:
  explicit CancellationRows(sqlite::Database& database, RowTable<Step>& steps)
      : database_(database), steps_(steps) {}

  void add(const Cancellation& cancellation);
  /// The step has arrived after all.
  void drop_for(Id step);
  void drop_before(Id id);

  bool any();
  /// The latest in `range`, of a change from before `ticket` that was cancelled after it.
  std::optional<Cancellation> latest_across(Id ticket, const PathRange& range);
  /// The change id of the latest at `path`, or 0.
  Id change_at(std::string_view path);

  struct Span {
    Id change_id = 0;
    Id cancelled_at = 0;
  };
  /// One user's after `ticket`, in order.
  std::vector<Span> after(Id ticket, uint32_t uid);

 private:
  sqlite::Database& begun();

  sqlite::Database& database_;
  RowTable<Step>& steps_;
};

}  // namespace penstock::spool
