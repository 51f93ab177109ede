#include "spool/queue/conflicts.h"

#include <algorithm>
#include <string>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// Looks for steps near one path, by one of their ends.
///
/// The greatest path in the queue up to some point rules out all that lies between. So when only files are
/// queued, two or three looks are enough at any depth.
class Neighbours {
 public:
  Neighbours(Transaction& tx, StepEnd end, std::string_view path, Id before)
      : tx_(tx),
        end_(end),
        path_(path),
        before_(before),
        below_(PathRange::below(path)),
        greatest_(tx.steps.path_before(end, below_.high)),
        may_have_below_(greatest_ && *greatest_ > path),
        unseen_(path) {}

  /// The latest step at the path, or else at the nearest directory above that has one; at the next call, the
  /// one after that. 0 at the end.
  Id next_upwards() {
    while (greatest_) {
      while (!unseen_.empty() && unseen_ > *greatest_) unseen_ = parent_of(unseen_);
      if (unseen_.empty()) break;
      const auto ignored = unseen_ == path_ ? std::nullopt : std::optional(OperationKind::attributes);
      const Id latest = tx_.steps.latest_at(end_, unseen_, before_, ignored);
      unseen_ = parent_of(unseen_);
      if (latest != 0) return latest;
      if (!unseen_.empty()) greatest_ = tx_.steps.path_before(end_, PathRange::only(unseen_).high);
    }
    return 0;
  }

  /// This reads all that is queued below the path.
  Id latest_below() {
    if (!may_have_below_) return 0;
    return tx_.steps.latest_in(end_, below_, before_);
  }

 private:
  Transaction& tx_;
  const StepEnd end_;
  const std::string_view path_;
  const Id before_;
  const PathRange below_;
  std::optional<std::string> greatest_;
  const bool may_have_below_;
  std::string_view unseen_;
};

}  // namespace

Id find_conflict(Transaction& tx, const Step& step) {
  // `rmdir d/d/d d/d d`: each waits for the one just before it, and a search would read them all each time.
  if (step.kind != OperationKind::file) {
    const std::optional<Step> previous = tx.steps.previous(step.id);
    if (!previous) return 0;
    if (is_within(previous->path, step.path)) return previous->id;
  }
  Id conflict = step.node != 0 ? tx.steps.latest_of(step.node, step.id) : 0;
  for (const std::string* const path : {&step.path, &step.source}) {
    if (path->empty() || (path == &step.source && step.kind == OperationKind::reveal)) continue;
    for (const StepEnd end : {StepEnd::path, StepEnd::source}) {
      Neighbours neighbours(tx, end, *path, step.id);
      conflict = std::max(conflict, neighbours.next_upwards());
      if (conflict == 0) conflict = neighbours.latest_below();
    }
  }
  return conflict;
}

std::optional<Step> latest_near(Transaction& tx, std::string_view path) {
  Id latest = 0;
  for (const StepEnd end : {StepEnd::path, StepEnd::source}) {
    Neighbours neighbours(tx, end, path, kLastId);
    latest = std::max(latest, neighbours.latest_below());
    while (const Id found = neighbours.next_upwards()) latest = std::max(latest, found);
  }
  return tx.steps.find(latest);
}

std::optional<Step> latest_at_or_above(Transaction& tx, std::string_view path) {
  return tx.steps.find(Neighbours(tx, StepEnd::path, path, kLastId).next_upwards());
}

bool is_in_motion(Transaction& tx, std::string_view directory) {
  // Seen from a name in it that no step can have.
  const std::string inside = join_path(directory, ".");
  return Neighbours(tx, StepEnd::path, inside, kLastId).next_upwards() != 0 ||
         Neighbours(tx, StepEnd::source, inside, kLastId).next_upwards() != 0;
}

}  // namespace penstock::spool
