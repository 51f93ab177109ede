#include "spool/core.h"

namespace penstock::spool {
namespace {

/// How often a call that blocks its thread looks again, though no progress was signalled.
constexpr Duration kLookAgain = std::chrono::milliseconds(50);
/// Changes within this time share a round of the pump.
constexpr Duration kGatherChanges = std::chrono::milliseconds(50);

}  // namespace

void Alarm::ring_within(Duration delay) {
  const Instant wanted = steady_time() + delay;
  const std::lock_guard lock(mutex_);
  if (wanted >= time_) return;
  time_ = wanted;
  moved_.notify_one();
}

void Alarm::sleep() {
  std::unique_lock lock(mutex_);
  while (steady_time() < time_) moved_.wait_until(lock, Instant(time_));
  time_ = steady_time() + std::chrono::hours(1);
}

Core::Core(Options spool_options, std::unique_ptr<Ledger> opened, Fd data_directory, const Meta& meta)
    : options(std::move(spool_options)),
      ledger(std::move(opened)),
      rows(ledger->rows()),
      spool_id(meta.spool_id),
      witness(options, meta),
      tree(*ledger, options),
      queue(*ledger),
      store(*ledger, options, std::move(data_directory)),
      planner(*ledger, options, tree, queue, store),
      mover(*ledger, options, tree, queue, planner, traffic),
      changes_(meta.changes) {
  traffic.paused = meta.paused;
}

void Core::note_change() {
  rows.count_change(wall_time_ns());
  ledger->after_commit([this] {
    witness.record(++changes_);
    alarm.ring_within(kGatherChanges);
  });
}

Result<> Core::await(Call& call, const std::function<Result<bool>()>& check) {
  std::unique_lock lock(mutex);
  std::optional<Stall> own;
  std::optional<Stall>& stall = call.can_park() ? call.bookmark.stall : own;
  while (!TRY(transact_locked(check))) {
    const Instant now = steady_time();
    const uint64_t activity = traffic.activity();
    if (!stall || stall->activity != activity) stall = {activity, now + options.stall_timeout};
    if (now >= stall->deadline) {
      stall.reset();
      return fail(ETIMEDOUT, "nothing was delivered for {}", format_duration(options.stall_timeout));
    }
    TRY(pause(call, lock));
  }
  return {};
}

Result<> Core::pause(Call& call, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  Result<> wanted = call.check_wanted();
  lock.lock();
  if (!wanted) return wanted;
  if (call.can_park()) return fail(kNotYet, "it waits");
  call.step_aside();
  progressed.wait_for(lock, kLookAgain);
  return {};
}

Result<Node> Core::live_node(Id id) {
  std::optional<Node> node = rows.find<Node>(id);
  if (!node) return fail(ESTALE, "the file is gone");
  if (const OpenFile* const file = find_open(id)) {
    node->size_bytes = file->size_bytes.value_or(node->size_bytes);
    if (file->modified_ns) {
      node->attributes.mtime_ns = *file->modified_ns;
      node->ctime_ns = std::max(node->ctime_ns, *file->modified_ns);
    }
  }
  return std::move(*node);
}

OpenFile* Core::find_open(Id node) {
  const auto found = open_files.find(node);
  return found == open_files.end() ? nullptr : found->second.get();
}

}  // namespace penstock::spool
