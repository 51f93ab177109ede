#include "spool/order/removal_order.h"

#include <algorithm>
#include <unordered_map>

#include "spool/names/hidden_names.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/planner.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

constexpr size_t kRemovalsPerSlice = 256;

/// Both are empty for a step that is on its way.
struct Outlook {
  bool is_blocked = false;
  Id needs_removal = 0;

  bool is_on_its_way() const { return !is_blocked && needs_removal == 0; }
};

Outlook outlook_of(Transaction& tx, const Step& step, std::unordered_map<Id, Outlook>& known) {
  std::vector<Id> way;
  Outlook outlook;
  for (std::optional<Step> at = step; at && outlook.is_on_its_way(); at = tx.steps.find(at->waits_for)) {
    if (const auto found = known.find(at->id); found != known.end()) {
      outlook = found->second;
      break;
    }
    outlook = {at->is_blocked(), at->is_waiting_removal() ? at->id : 0};
    way.push_back(at->id);
  }
  for (const Id id : way) known.emplace(id, outlook);
  return outlook;
}

/// A receiver of release 1 does not say whether it removes.
bool may_be_carried_out(const Meta& meta) {
  return meta.allow_delete || !meta.capabilities.has(Capability::preconditions);
}

Id pass_on(Id ticket, const std::vector<CancellationRows::Span>& cancellations) {
  for (const auto& [change_id, cancelled_at] : cancellations) {
    if (change_id <= ticket) ticket = std::max(ticket, cancelled_at);
  }
  return ticket;
}

}  // namespace

RemovalOrder::Progress RemovalOrder::advance(Transaction& tx, bool is_connected) {
  const bool are_ignored = !may_be_carried_out(tx.meta());
  if (are_ignored && !is_connected) return Progress::none;
  Progress progress = Progress::none;
  for (std::vector<Step> removals = tx.steps.waiting_removals(0, kRemovalsPerSlice); !removals.empty();) {
    const uint32_t uid = removals.front().user.uid;
    Progress own = Progress::more;
    if (are_ignored) {
      for (const Step& removal : removals) Queue::open_gate(tx, removal);
    } else {
      own = advance_user(tx, removals);
    }
    if (progress != Progress::more && own != Progress::none) progress = own;
    if (uid == UINT32_MAX) break;
    removals = tx.steps.waiting_removals(uid + 1, kRemovalsPerSlice);
  }
  return progress;
}

RemovalOrder::Progress RemovalOrder::advance_user(Transaction& tx, const std::vector<Step>& removals) {
  const Step& oldest = removals.front();
  const uint32_t uid = oldest.user.uid;
  if (const auto last = last_found_.find(uid); last != last_found_.end()) {
    if (look_through_queue(tx, uid, last->second - 1, oldest.ticket).on_its_way) return Progress::none;
    last_found_.erase(last);
  }

  const auto cancellations = tx.cancellations.after(oldest.ticket, uid);
  Id clear_up_to = 0;
  Id first_needed = 0;
  for (const Step& listed : removals) {
    const Step removal = tx.steps.get(listed.id);
    if (const Id ticket = pass_on(removal.ticket, cancellations); ticket > clear_up_to) {
      const bool has_unqueued = hurry_unqueued(tx, removal, ticket);
      const Finding found = look_through_queue(tx, uid, clear_up_to, ticket);
      if (has_unqueued || found.on_its_way) {
        Queue::set_gate(tx, removal, removal.gate, ticket);
        if (has_unqueued) return Progress::look_again;
        last_found_[uid] = found.on_its_way->change_id;
        return Progress::none;
      }
      // A program takes turns between A and B. What replaced the cancelled A cannot arrive before the
      // removal of B, if it is a B itself; the A after that can.
      if (found.has_passed_over && ticket > removal.id && removal.gate == Gate::removal) {
        Queue::set_gate(tx, removal, Gate::late_removal, tx.next_id());
        return Progress::more;
      }
      clear_up_to = ticket;
      first_needed = older_of(first_needed, found.first_needed);
    }
    let_pass(tx, removal);
    // What needed it is now on its way, and the next must wait for that.
    if (removal.id == first_needed) break;
  }
  return Progress::more;
}

RemovalOrder::Finding RemovalOrder::look_through_queue(Transaction& tx, uint32_t uid, Id after, Id ticket) {
  constexpr size_t kPage = 8;
  Finding found;
  std::unordered_map<Id, Outlook> known;
  for (ChangeKey read{after, kLastId};;) {
    const std::vector<Step> page = tx.steps.changes_by(uid, read, ticket, kPage);
    for (const Step& step : page) {
      const Outlook outlook = outlook_of(tx, step, known);
      found.first_needed = older_of(found.first_needed, outlook.needs_removal);
      found.has_passed_over |= outlook.needs_removal != 0 && step.kind == OperationKind::file;
      if (!outlook.is_on_its_way()) continue;
      found.on_its_way = step;
      return found;
    }
    if (page.size() < kPage) return found;
    read = {page.back().change_id, page.back().id};
  }
}

/// Returns whether there are any. They get their ordinary time to settle, but not that for temporaries.
bool RemovalOrder::hurry_unqueued(Transaction& tx, const Step& removal, Id ticket) const {
  const std::vector<Name> names = tx.names.unqueued(ticket, removal.user.uid, kRemovalsPerSlice);
  for (const Name& name : names) {
    const bool is_temporary = name.state.is_made_like_temporary() || tree_.place_of(tx, name).looks_temporary;
    const bool has_settled = Duration(tx.now_ns() - name.state.changed_ns()) >= options_.settle;
    if (has_settled || (!removal.is_delayed() && !is_temporary)) Planner::hurry(tx, name);
  }
  return !names.empty() || std::ranges::any_of(closing_files_(), [&](const auto& file) {
    return file.second != 0 && file.second <= ticket && tx.nodes.get(file.first).is_work_of(removal.user.uid);
  });
}

void RemovalOrder::let_pass(Transaction& tx, const Step& removal) {
  Queue::open_gate(tx, removal);
  // A removed directory whose `reveal` is stuck is about to lose what it has.
  for (const Id name : hidden_names_in(removal.path)) {
    const std::optional<Step> reveal = tx.names.has(name) ? std::nullopt : tx.steps.reveal_of(name);
    if (reveal && tx.meta().allow_delete && reveal->change_id <= removal.ticket)
      abandon_directory(tx, *reveal);
  }
}

std::optional<std::string> RemovalOrder::awaited_by(Transaction& tx, const Step& removal) const {
  const uint32_t uid = removal.user.uid;
  const std::vector<Step> oldest = tx.steps.waiting_removals(uid, 1);
  const Id ticket = std::max(removal.ticket, oldest.empty() ? 0 : oldest.front().ticket);
  if (!may_be_carried_out(tx.meta())) return std::nullopt;
  if (const std::optional<Step> step = look_through_queue(tx, uid, 0, ticket).on_its_way) {
    const std::optional<Name> name = tx.names.find(step->name);
    return name ? tree_.path_of(tx, *name) : step->path;
  }
  const std::vector<Name> names = tx.names.unqueued(ticket, uid, 1);
  return names.empty() ? std::nullopt : std::optional(tree_.path_of(tx, names.front()));
}

}  // namespace penstock::spool
