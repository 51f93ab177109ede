#include "spool/queue/removed_names.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/path.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// `rm -r` does not pause for this long between two names.
constexpr Duration kLongestPause = std::chrono::seconds(1);

}  // namespace

Id oldest_closed_change(Transaction& tx, const Name& name) {
  const std::optional<Step> first =
      name.is_hidden() ? tx.steps.reveal_of(name.id) : tx.steps.first_change_of(name.node);
  return older_of(older_of(name.state.change_id(), tx.nodes.get(name.node).missing_since),
                  first ? first->change_id : 0);
}

void RemovedNames::Remains::add(Remains other) {
  if (undecided.size() < other.undecided.size()) std::swap(undecided, other.undecided);
  std::ranges::copy(other.undecided, std::back_inserter(undecided));
  began = older_of(began, other.began);
  is_partly_sent |= other.is_partly_sent;
  has_cancelled |= other.has_cancelled;
  is_finishing |= other.is_finishing;
}

Id RemovedNames::take_leave(Transaction& tx, const Name& name, Cause cause) {
  Remains remains{.began = tx.next_id()};
  Id left = 0;
  if (tx.nodes.get(name.node).is_directory()) {
    leave_directory(tx, name, remains);
  } else {
    left = leave_file(tx, name, cause, remains);
  }
  remember(tx, name, std::move(remains));
  return left;
}

/// Whether the name may turn out to lie in a directory that is partly sent and then removed.
bool RemovedNames::may_be_finished(Transaction& tx, const Name& name) {
  const std::optional<Name> directory = tree_.name_of_directory(tx, name.parent);
  if (!tx.meta().allow_delete || !directory || !directory->state.is_promised()) return false;
  const std::optional<Step> first = tx.steps.first_change_of(name.parent);
  if (first && first->kind == OperationKind::directory && !first->in_flight) return false;
  return name.state.is_promised() ||
         (!name.state.is_made_like_temporary() && !Tree::looks_temporary(name.text));
}

/// The upload or symbolic link that the node's steps end with, but for its attributes.
std::optional<Step> RemovedNames::last_content_step(Transaction& tx, const Name& name) {
  std::optional<Step> last = tx.steps.last_change_of(name.node);
  for (; last && last->kind == OperationKind::attributes && !last->in_flight;
       last = tx.steps.last_change_of(name.node)) {
    withdrawal_.undo(tx, *last);
  }
  const bool has_content =
      last && (last->kind == OperationKind::file || last->kind == OperationKind::symlink);
  return has_content && (last->in_flight || !last->is_blocked()) ? last : std::nullopt;
}

Id RemovedNames::leave_file(Transaction& tx, const Name& name, Cause cause, Remains& remains) {
  const Node node = tx.nodes.get(name.node);
  const Id oldest = oldest_closed_change(tx, name);
  remains.is_partly_sent = node.receipt != 0;
  if (oldest == 0) return 0;

  const bool is_good = node.links == 1 && node.missing_since == 0;
  const bool may_finish = is_good && cause == Cause::removal && may_be_finished(tx, name);
  const bool was_queued = !name.state.owes_content();
  if (may_finish) planner_.enqueue(tx, name.id);
  std::optional<Step> kept = is_good ? last_content_step(tx, name) : std::nullopt;
  const bool may_be_superseded = kept && was_queued && Planner::outlives_successor(tx, *kept);
  // `rm latest; ln -s new latest` replaces it as `ln -sf` does. `rm DONE` takes back what DONE said.
  const bool may_be_relinked = may_be_superseded && kept->kind == OperationKind::symlink;

  if (kept && cause == Cause::replacement && (kept->in_flight || may_be_superseded)) {
    Queue::set_fate(tx, *kept, Fate::superseded);
  } else if (kept && cause == Cause::removal && (may_finish || may_be_relinked)) {
    Queue::set_fate(tx, *kept, Fate::undecided);
    remains.undecided.push_back({kept->id, may_be_relinked});
    remains.is_partly_sent |= kept->in_flight || kept->maybe_done;
  } else {
    withdrawal_.withdraw(tx, node.id, name.id);
    kept = node.links == 1 ? tx.steps.last_change_of(node.id) : std::nullopt;
    if (kept && kept->kind == OperationKind::file) cancel(tx, *kept);
    if (kept && kept->kind != OperationKind::file) kept.reset();
    remains.has_cancelled = tx.names.get(name.id).state.owes_content() || kept || !is_good;
    if (!remains.has_cancelled) return oldest;
  }

  const bool brings_all = kept && !tx.names.get(name.id).state.owes_content();
  tx.cancellations.add({.id = tx.next_id(),
                        .path = tree_.path_of(tx, name),
                        .change_id = oldest,
                        .uid = node.attributes.uid,
                        .is_also_roots = node.is_work_of(0),
                        .step = brings_all ? kept->id : 0});
  return brings_all && !remains.has_cancelled ? 0 : oldest;
}

void RemovedNames::leave_directory(Transaction& tx, const Name& name, Remains& remains) {
  const uint32_t uid = tx.nodes.get(name.node).attributes.uid;
  const Id oldest = oldest_closed_change(tx, name);
  withdrawal_.withdraw(tx, name.node, name.id);
  std::optional<Step> reveal = name.is_hidden() ? tx.steps.reveal_of(name.id) : std::nullopt;
  if (reveal) {
    reveal->target = tree_.path_of(tx, name);
    reveal->fate = Fate::superseded;
    Queue::rewrite(tx, *reveal);
  }
  if (reveal || !tx.names.get(name.id).state.is_promised()) {
    tx.cancellations.add({.id = tx.next_id(),
                          .path = tree_.place_of(tx, name.parent, name.text).path,
                          .change_id = oldest,
                          .uid = uid,
                          .is_also_roots = tx.nodes.get(name.node).is_work_of(0),
                          .step = reveal ? reveal->id : 0});
  }

  const auto inside = remains_.find(name.node);
  if (inside == remains_.end()) return;
  remains = inside->second;
  const bool is_outrun = tx.meta().allow_delete && (remains.has_cancelled || !remains.undecided.empty());
  tx.after_commit([this, node = name.node, uid, is_outrun]() REQUIRES(spool_lock) {
    remains_.erase(node);
    if (is_outrun) outrunning_.insert(uid);
  });
  if (!is_outrun || remains.has_cancelled) return;
  const bool has_turn = remains.is_partly_sent && tx.steps.with_fate(Fate::finishing, uid, 1).empty();
  if (!remains.is_finishing && !has_turn) return;
  for (const Undecided& undecided : std::exchange(remains.undecided, {})) {
    if (const std::optional<Step> step = tx.steps.find(undecided.step))
      Queue::set_fate(tx, *step, Fate::finishing);
  }
  remains.is_finishing = true;
}

/// Only names that were there at its beginning prolong the moment, so that it ends however busy a directory
/// is.
void RemovedNames::remember(Transaction& tx, const Name& name, Remains remains) {
  std::vector<Id> prolonged;
  const std::string directory = tree_.place_of_directory(tx, name.parent).path;
  for (Id above = name.parent; above != 0 && !remains_.empty();
       above = tree_.parent_of_directory(tx, above)) {
    const auto found = remains_.find(above);
    if (found != remains_.end() && name.id < found->second.began) prolonged.push_back(above);
  }
  tx.after_commit([this, parent = name.parent, directory, prolonged = std::move(prolonged),
                   due = tx.due_in(kLongestPause), remains = std::move(remains)]()
                      REQUIRES(spool_lock) mutable {
                        for (const Id above : prolonged) remains_.at(above).due = due;
                        Remains& own = remains_.try_emplace(parent, Remains{.due = due}).first->second;
                        own.path = directory;
                        own.add(std::move(remains));
                      });
}

void RemovedNames::cancel(Transaction& tx, const Step& step) {
  if (!step.in_flight) {
    Withdrawal::cancel(tx, step);
    return;
  }
  Queue::set_fate(tx, step, Fate::superseded);
  tx.after_commit([this, id = step.id] { cancel_(id); });
}

void RemovedNames::decide(Transaction& tx, const Undecided& undecided) {
  const std::optional<Step> step = tx.steps.find(undecided.step);
  if (!step) return;
  const std::optional<Name> successor =
      undecided.may_be_superseded ? Tree::name_at(tx, step->path) : std::nullopt;
  if (successor && S_ISLNK(tx.nodes.get(successor->node).attributes.mode)) {
    Queue::set_fate(tx, *step, Fate::superseded);
  } else {
    cancel(tx, *step);
  }
}

/// A loop that removes each checkpoint before it has settled would otherwise never send a byte.
void RemovedNames::hurry_successors(Transaction& tx, uint32_t uid) {
  for (const Name& name : tx.names.unqueued(kLastId, uid, 8 * Ledger::kRowsPerSlice)) {
    if (!name.state.is_made_like_temporary() && !tree_.place_of(tx, name).looks_temporary)
      Planner::hurry(tx, name);
  }
}

std::optional<Due> RemovedNames::advance(Transaction& tx) {
  if (!tx.meta().allow_delete) give_up_finishing(tx, {});
  for (const uint32_t uid : outrunning_) hurry_successors(tx, uid);
  tx.after_commit([this]() REQUIRES(spool_lock) { outrunning_.clear(); });

  std::optional<Due> next;
  size_t room = Ledger::kRowsPerSlice;
  for (const auto& [directory, remains] : remains_) {
    const bool is_due = remains.due <= tx.due_in({});
    const size_t count = is_due ? std::min(room, remains.undecided.size()) : 0;
    if (!is_due || count < remains.undecided.size()) next = std::min(next.value_or(remains.due), remains.due);
    if (!is_due) continue;
    room -= count;
    for (const Undecided& undecided : std::span(remains.undecided).last(count)) decide(tx, undecided);
    tx.after_commit([this, node = directory, count]() REQUIRES(spool_lock) {
      Remains& rest = remains_.at(node);
      rest.undecided.resize(rest.undecided.size() - count);
      rest.has_cancelled = true;
      if (rest.undecided.empty()) remains_.erase(node);
    });
  }
  return next;
}

bool RemovedNames::give_up_finishing(Transaction& tx, std::optional<uint32_t> uid) {
  const std::vector<Step> steps = tx.steps.with_fate(Fate::finishing, uid, INT64_MAX);
  for (const Step& step : steps) cancel(tx, tx.steps.get(step.id));
  return !steps.empty();
}

bool RemovedNames::may_go_on(const Cancellation& cancellation) const {
  return std::ranges::any_of(remains_, [&](const auto& entry) {
    return entry.second.began < cancellation.id && is_within(cancellation.path, entry.second.path);
  });
}

}  // namespace penstock::spool
