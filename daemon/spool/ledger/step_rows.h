#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/ledger/path_range.h"
#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// A step is found under two paths: where it leads, and for a rename or link, where it comes from.
enum class StepEnd { path, source };

/// A place in the order of steps by one of their paths, and then by id.
struct StepKey {
  std::string path;
  Id id = 0;
  auto operator<=>(const StepKey&) const = default;
};

/// A place in the order of steps by their changes, and then by id.
struct ChangeKey {
  Id change_id = 0;
  Id id = 0;
};

class StepRows : public RowTable<Step> {
 public:
  using RowTable::RowTable;

  // By node. A change is a step that does more than read. A file that is renamed again and again in an outage
  // has thousands, so only changes_of() reads them all.
  std::vector<Step> changes_of(Id node);
  std::optional<Step> first_of(Id node);
  std::optional<Step> first_change_of(Id node);
  std::optional<Step> last_change_of(Id node);
  /// The `file` steps, by the age of their versions, and the last of those.
  std::vector<Step> uploads_of(Id node);
  std::optional<Step> last_upload_of(Id node);
  Id latest_of(Id node, Id before);
  bool has_kind(Id node, OperationKind kind);
  bool mentions(Id node, Id version);
  /// Whether a step may have to read the version's data.
  bool reads(Id node, Id version);

  // By path. Where an id is returned, 0 means that there is none.
  /// The greatest path that is less than `limit`.
  std::optional<std::string> path_before(StepEnd end, std::string_view limit);
  /// With `ignored`, steps of that kind do not count. Nor does the source of a `reveal`, in these two.
  Id latest_at(StepEnd end, std::string_view path, Id before, std::optional<OperationKind> ignored = {});
  Id latest_in(StepEnd end, const PathRange& range, Id before);
  /// The first after `after` that takes the name `path` or removes it.
  std::optional<Step> next_to_replace(std::string_view path, Id after);
  std::optional<Step> next_to_move(std::string_view source, Id after);
  /// By either end, ascending: those between `after` and `before`.
  std::vector<Id> ids_in(const PathRange& range, Id after, Id before);
  /// Ascending: those after `after` that have `text` in a path. This reads them all.
  std::vector<Id> ids_containing(std::string_view text, Id after);
  /// Descending from `before`, down to the path `low`.
  std::vector<Step> descending(StepEnd end, std::string_view low, const StepKey& before, size_t most);
  /// Ascending from `after`, up to but not including the path `high`.
  std::vector<Step> blocked(const StepKey& after, std::string_view high, size_t most);
  bool any_blocked();

  struct Uploads {
    FileCount count;
    std::optional<StepKey> last;  ///< None if the range has ended.
  };
  /// Counts the `file` steps from before `ticket`, among the next `most` steps in the order of blocked().
  Uploads count_uploads(const StepKey& after, std::string_view high, Id ticket, size_t most);

  // By what holds them back.
  std::optional<Step> previous(Id step);
  std::vector<Step> ready(Lane lane, size_t most);
  std::vector<Step> waiting_for(Id step, Id after, size_t most);
  std::vector<Step> delayed_until(Due until, size_t most);
  /// 0 if none is delayed.
  Due next_due();
  std::vector<Step> in_flight_or_with_caller();
  /// By id: the `file` steps that send from the spool.
  std::vector<Step> spooled_uploads(Id after, size_t most);

  // By change, without removals and what only reads.
  /// Descending from `before`: those whose path is in `range`.
  std::vector<Step> changes_in(const PathRange& range, const ChangeKey& before, size_t most);
  /// Ascending from `after`: one user's, from before `ticket`.
  std::vector<Step> changes_by(uint32_t uid, const ChangeKey& after, Id ticket, size_t most);

  // Barriers.
  std::vector<Step> to_examine(size_t most);
  std::vector<Step> parked_on(Id step);
  /// Those that are blocked until a delay has ended.
  std::vector<Step> blocked_barriers();
  /// Of one user or of all, and only those that are wanted.
  std::vector<Step> barriers(std::optional<uint32_t> uid, const PathRange& range, size_t most);
  /// 0 if there is no barrier.
  Id lowest_ticket();
  std::optional<Step> reveal_of(Id name);
  std::vector<Step> reveals_of_removed();
  /// In order: the waiting removals of the first user from `uid` on who has any.
  std::vector<Step> waiting_removals(uint32_t uid, size_t most);
  Id last_waiting_removal(uint32_t uid);
  std::vector<Step> with_fate(Fate fate, std::optional<uint32_t> uid, size_t most);

  /// Steps that have left the queue, while too many waited for them to move up at once.
  void add_vacancy(Id step, WriteKey<Step> key);
  void erase_vacancy(Id step, WriteKey<Step> key);
  Id first_vacancy();

  // Of one user or of all, as of the last commit.
  uint64_t count(std::optional<uint32_t> uid);
  std::optional<Step> oldest_change(std::optional<uint32_t> uid);
};

}  // namespace penstock::spool
