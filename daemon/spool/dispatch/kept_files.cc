#include "spool/dispatch/kept_files.h"

#include <algorithm>

#include "base/crash_point.h"
#include "base/log.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr Duration kRetryRelease = std::chrono::seconds(10);
constexpr size_t kMostReleases = 64;

std::optional<KeptFile> find_kept(Transaction& tx, Id node, const auto& is_it) {
  const std::vector<KeptFile> all = tx.kept_files.of(node);
  const auto found = std::ranges::find_if(all, is_it);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

KeptFile new_kept_file(Transaction& tx, Id node, Id version, User user) {
  return {tx.next_id(), tx.meta().writer_id, node, version, user};
}

}  // namespace

std::optional<KeptFile> KeptFiles::own_of(Transaction& tx, const Version& version) {
  return find_kept(tx, version.node, [&](const KeptFile& file) {
    return file.version == version.id && file.writer_id == tx.meta().writer_id;
  });
}

KeptFile KeptFiles::add_for(Transaction& tx, const Version& version, User user) {
  KeptFile file = new_kept_file(tx, version.node, version.id, user);
  tx.kept_files.insert(file, {});
  return file;
}

void KeptFiles::retire(Transaction& tx, Id id) {
  if (std::optional<KeptFile> file = tx.kept_files.find(id)) {
    file->version = kLastId;
    tx.kept_files.update(*file, {});
  }
}

void KeptFiles::keep_for_readers(Transaction& tx, const Name& name) {
  const Node node = tx.nodes.get(name.node);
  if (node.links > 1 || !name.state.is_promised() || !tx.meta().capabilities.has(Capability::blocks) ||
      !Versions::rests_on_delivered(tx, node)) {
    return;
  }
  // `mv f g` is refused; `rm g` cures that only while nothing stands between the two.
  if (const std::optional<Step> last = tx.steps.last_change_of(node.id);
      last && last->kind == OperationKind::rename && last->is_blocked()) {
    return;
  }
  Step step = parts_.planner.step_for(tx, OperationKind::keep, name, node);
  step.version = 0;
  tx.kept_files.insert(new_kept_file(tx, node.id, 0, step.user), {});
  parts_.calls.start(tx, step, std::make_shared<RemoteCall>());
}

std::optional<KeptFile> KeptFiles::for_readers_of(Transaction& tx, Id node) {
  return find_kept(tx, node, [](const KeptFile& file) { return file.version == 0; });
}

std::vector<KeptFile> KeptFiles::releasable(Transaction& tx) const {
  if (!tx.meta().capabilities.has(Capability::blocks)) return {};
  std::vector<KeptFile> files = tx.kept_files.unused();
  std::erase_if(files, [this](const KeptFile& file) { return parts_.is_being_filled(file.version); });
  return files;
}

bool KeptFiles::advance(Transaction& tx) {
  const std::vector<KeptFile> files = releasable(tx);
  if (!parts_.sender.takes_blocks()) return !files.empty();
  for (const KeptFile& file : files) retire(tx, file.id);
  tx.after_commit([this, files]() REQUIRES(spool_lock) {
    auto out = std::ranges::count_if(releases_, [](const auto& entry) { return entry.second.is_out; });
    for (const KeptFile& file : files) {
      if (std::cmp_greater_equal(out, kMostReleases)) return;
      const Release& state = releases_[file.id];
      if (state.is_out) continue;
      if (state.next_try > parts_.ledger.runtime().now()) {
        parts_.dispatcher_alarm.ring_within(kRetryRelease);
        continue;
      }
      release(file);
      ++out;
    }
  });
  return false;
}

void KeptFiles::release(const KeptFile& file) {
  releases_[file.id].is_out = true;
  crash_point("spool.before_release");
  parts_.side.post({{.kind = OperationKind::release, .user = file.user, .kept = file.name()}},
                   [this, id = file.id](const Outcome& outcome)
                       REQUIRES(spool_lock) { on_released(id, outcome); });
}

void KeptFiles::on_released(Id id, const Outcome& outcome) {
  Release& state = releases_[id];
  state.is_out = false;
  if (outcome.kind == Outcome::Kind::interrupted) return;
  if (outcome.kind == Outcome::Kind::done &&
      parts_.ledger.transact_locked([&](Transaction& tx) { tx.kept_files.erase(id, {}); })) {
    releases_.erase(id);
    return;
  }
  if (!std::exchange(state.was_refused, true) && outcome.kind == Outcome::Kind::refused)
    log::warning("{}", outcome.error.message);
  state.next_try = parts_.ledger.runtime().now() + kRetryRelease;
}

bool KeptFiles::is_releasing(Transaction& tx) const {
  if (!parts_.sender.takes_blocks() || parts_.sender.is_failing()) return false;
  return std::ranges::any_of(releasable(tx), [this](const KeptFile& file) REQUIRES(spool_lock) {
    const auto state = releases_.find(file.id);
    return state == releases_.end() || !state->second.was_refused;
  });
}

}  // namespace penstock::spool
