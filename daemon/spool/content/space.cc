#include "spool/content/space.h"

#include <algorithm>

namespace penstock::spool {
namespace {

constexpr Duration kTrustOutlook = std::chrono::milliseconds(100);
/// 1,000 programs wait to write a small file each, and room for 200 comes free. The 201st finds the spool
/// full of open files, which no delivery can free; but the 200 are about to close theirs.
constexpr Duration kTimeToClose = std::chrono::seconds(3);

/// Cuts settling short. Returns whether any settling file takes space.
bool hasten_settling(Core& core) {
  std::vector<std::pair<Name, Due>> moves;
  bool any = false;
  core.rows.each_due_name(kNotDue, kWithheld - 1, [&](const Name& name) {
    if (!name.needs_content || !core.rows.get<Node>(name.node).is_regular()) return true;
    any = true;
    // What looks temporary still gets the ordinary time to be renamed.
    const Due ordinary = due_in(core.options.settle);
    if (name.due > ordinary) {
      moves.emplace_back(name, ordinary);
    } else if (name.due != kUrgent && !name.made_like_temporary && !Tree::looks_temporary(name.text)) {
      moves.emplace_back(name, kUrgent);
    }
    return true;
  });
  for (const auto& [name, due] : moves) core.rows.set_due(name, due);
  if (!moves.empty()) core.alarm.ring_within({});
  return any;
}

bool delivery_could_free_space(Core& core) {
  if (core.traffic.paused || core.traffic.peer == PeerState::refusing) return false;
  bool could = hasten_settling(core) || std::ranges::any_of(core.open_files, [](const auto& open) {
                 return open.second->closing_since != 0;
               });
  core.rows.each_step([&](const Step& step) {
    could = could || (step.kind == OperationKind::file && !step.errand && !core.queue.blocker_of(step));
    return !could;
  });
  return could;
}

/// In a transaction: starts to free what can be freed, and returns whether waiting is of any use.
bool make_room(Core& core) {
  Shortage& shortage = core.shortage;
  const Instant now = steady_time();
  if (shortage.hopeful_in_round == core.rounds_ended && now < shortage.hopeful_until) return true;
  const std::vector<Id> evicted = core.store.expire_copies(kWithheld);
  for (const Id node : evicted) core.planner.refresh(node);
  if (!evicted.empty() || core.store.is_freeing()) {
    core.alarm.ring_within({});
  } else if (!delivery_could_free_space(core) && now >= shortage.closes_expected_until) {
    return false;
  }
  shortage.hopeful_in_round = core.rounds_ended;
  shortage.hopeful_until = now + kTrustOutlook;
  return true;
}

}  // namespace

Result<> reserve_space(Core& core, Call& call, uint64_t bytes, const std::function<bool()>& still_needed) {
  {
    const std::lock_guard lock(core.mutex);
    if (core.store.try_reserve(bytes)) {
      if (call.bookmark.stall) core.shortage.closes_expected_until = steady_time() + kTimeToClose;
      return {};
    }
  }
  const uint64_t limit = core.options.limit_bytes;
  const auto full = [&](std::string_view why) {
    return fail(ENOSPC, "the spool had no room for {} and {}", format_bytes(bytes), why);
  };
  if (limit != 0 && bytes > limit) return full("never will: spool_limit is smaller");

  bool reserved = false;
  bool hopeless = false;
  const Result<> waited = core.await(call, [&]() -> Result<bool> {
    reserved = reserved || core.store.try_reserve(bytes);
    if (reserved) return true;
    if (still_needed && !still_needed()) return fail(ECANCELED, "the space is no longer needed");
    hopeless = !make_room(core);
    return hopeless;
  });
  if (reserved) return {};
  if (hopeless) return full("delivery could not free any");
  return waited.error().code == ETIMEDOUT ? full(waited.error().message) : waited;
}

void settle_space(Core& core, uint64_t reserved_bytes, uint64_t taken_bytes) {
  if (reserved_bytes == taken_bytes) return;
  const std::lock_guard lock(core.mutex);
  core.store.adjust(reserved_bytes, taken_bytes);
  if (taken_bytes < reserved_bytes) core.progressed.notify_all();
}

}  // namespace penstock::spool
