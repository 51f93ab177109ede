#include "spool/recovery/recovery.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <vector>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "spool/dispatch/fences.h"
#include "spool/dispatch/outcomes.h"
#include "spool/queue/queue.h"
#include "spool/recovery/orphans.h"
#include "spool/recovery/pack_recovery.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr size_t kSpoolIdBytes = 16;

std::string boot_id() { return read_small_file("/proc/sys/kernel/random/boot_id").value_or(""); }

/// Differs in any copy of the spool that was made file by file, and in an image of its disk on another node.
std::string home_of(const Options& options) {
  struct stat lock{};
  ::stat(join_path(options.directory, "lock").c_str(), &lock);
  utsname node{};
  ::uname(&node);
  Hash hash;
  hash.update(bytes_of(fmt::format("{} {} {} {}", lock.st_ino, to_ns(lock.st_ctim), &node.nodename[0],
                                   read_small_file("/etc/machine-id").value_or(""))));
  return std::string(hash.digest().raw());
}

/// What can be told at a start about the time since the ledger's last entry.
struct Gap {
  bool has_loss = false;  ///< The ledger may have dropped what it had accepted.
  bool is_copy = false;
  /// The marker vouches that this very ledger is the latest, and is whole.
  bool is_closed = false;
};

Gap examine_gap(const Options& options, const Meta& meta, std::optional<uint64_t> marked,
                bool log_was_missing) {
  const bool rebooted = meta.boot_id != boot_id();
  Gap gap;
  // Reading the ledger of a killed daemon with sqlite3 removes the log too, but loses nothing.
  const bool lost_log = log_was_missing && marked != meta.changes;
  gap.has_loss = marked > meta.changes || (meta.running && (rebooted || lost_log));
  gap.is_copy = !meta.home.empty() && meta.home != home_of(options);
  gap.is_closed = marked && !rebooted && !gap.has_loss && !gap.is_copy;
  return gap;
}

Meta next_meta(const Options& options, int64_t now_ns, Meta meta, const Gap& gap, const Orphans& orphans) {
  if ((gap.has_loss || orphans.with_data > 0) && meta.missing_since_ns == 0) {
    meta.missing_since_ns = meta.changed_ns != 0 ? meta.changed_ns : now_ns;
    if (orphans.oldest_ns > 0) meta.missing_since_ns = std::min(meta.missing_since_ns, orphans.oldest_ns);
  }
  if (!gap.is_closed) meta.gap_until_ns = now_ns;
  meta.rescued_files += orphans.with_data;
  // With orphans left in place, the next start must not trust the ledger either.
  meta.home = orphans.rescued ? home_of(options) : "nowhere";
  meta.epoch = std::max(meta.epoch, Ids::epoch_of(orphans.highest)) + 1;
  meta.destination = options.destination;
  meta.boot_id = boot_id();
  meta.running = true;
  meta.changed_ns = now_ns;
  return meta;
}

/// A draft may have been cut short just before the daemon died, and a power cut may have cut its blob short
/// in the middle of a block that had left. Returns its size.
uint64_t fit_to_away_blocks(Transaction& tx, const Version& draft, int blob) {
  uint64_t size_bytes = Blobs::length_of(blob);
  const Extent last = extent_of_block(size_bytes / kBlockBytes);
  const uint64_t whole_bytes = std::min(last.end(), std::max(draft.joint_at, draft.size_bytes));
  if (size_bytes > last.offset && size_bytes < whole_bytes && !tx.away.of(draft.id, last).empty())
    size_bytes = ::ftruncate(blob, static_cast<off_t>(whole_bytes)) == 0 ? whole_bytes : size_bytes;
  const uint64_t end = round_up(size_bytes, kBlockBytes);
  Versions::mark_local(tx, draft.id, {end, kMaxFileBytes - end});
  return size_bytes;
}

void log_losses(const Options& options, const Meta& meta, const Orphans& orphans) {
  const std::string spool = printable(options.directory);
  if (meta.missing_since_ns != 0) {
    log::warning(
        "the spool {} went through a power cut, or lost part of its ledger: files closed since {} may be "
        "missing",
        spool, format_time(meta.missing_since_ns));
  }
  if (!orphans.rescued) {
    log::error("files that the ledger does not know stay in {}/data: {}", spool,
               orphans.rescued.error().message);
  }
}

}  // namespace

Result<Meta> Recovery::read_meta() {
  const Options& options = parts_.options;
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> Result<Meta> {
    if (tx.meta().spool_id.empty()) {
      tx.change_meta() = {.spool_id = parts_.ledger.runtime().random_bytes(kSpoolIdBytes),
                          .destination = options.destination};
      Tree::add_root(tx, new_node(tx, {::geteuid(), ::getegid()}, S_IFDIR | options.root_mode));
    }
    TRY(parts_.destination.check(tx, options.destination));
    // It has had the owner and mode of the destination's top directory.
    if (Node root = tx.nodes.get(kRoot); root.is_foreign && !options.shows_destination) {
      root.attributes = new_node(tx, {::geteuid(), ::getegid()}, S_IFDIR | options.root_mode).attributes;
      root.is_foreign = false;
      Tree::save(tx, root);
    }
    return tx.meta();
  });
}

Result<Recovery::Recovered> Recovery::recover() {
  const Options& options = parts_.options;
  Ledger& ledger = parts_.ledger;
  const Meta before = TRY(read_meta());
  PowerCutMarker marker(options, before);
  const Gap gap = examine_gap(options, before, marker.recall(), parts_.ledger_file.log_was_missing());
  TRY(find_packed_drafts(ledger, parts_.blobs, parts_.packs));
  if (gap.has_loss) TRY(repair_pack_indexes(ledger, parts_.packs));
  const Orphans orphans =
      gap.is_closed ? Orphans() : rescue_orphans(options, ledger, parts_.blobs, parts_.packs);
  const Meta next = next_meta(options, ledger.runtime().wall_ns(), before, gap, orphans);
  ledger.ids().start_epoch(next.epoch);

  TRY(ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    tx.change_meta() = next;
    recover_rows(tx, gap.has_loss);
    if (gap.is_copy) Fences::change_writer(tx, parts_.tree, ledger.runtime().random_bytes(kSpoolIdBytes));
  }));
  TRY(restart_clocks());
  const Meta meta = TRY(finish());
  marker.record(meta.changes);
  ledger.set_marker(std::move(marker));
  log_losses(options, meta, orphans);
  return Recovered{meta, gap.is_closed};
}

void Recovery::recover_rows(Transaction& tx, bool power_cut) {
  for (const Step& listed : tx.steps.in_flight_or_with_caller()) {
    const Step step = tx.steps.get(listed.id);
    if (step.in_flight) Outcomes::record_silence(tx, step);
    if (step.has_caller) {
      parts_.calls.abandon(tx, step.id);
    } else {
      Queue::take_back_unanswered(tx, step);
    }
  }
  for (const Step& step : tx.steps.with_fate(Fate::undecided, {}, INT64_MAX))
    Withdrawal::cancel(tx, tx.steps.get(step.id));
  for (const Node& node : tx.nodes.removed()) tx.touch(node.id);
  for (const Version& version : tx.versions.local_drafts_and_copies()) {
    tx.touch(version.node);
    if (version.status == VersionStatus::draft && !version.digest && tx.nodes.get(version.node).links > 0)
      recover_draft(tx, version, power_cut);
  }
}

/// A draft that was open when the daemon died is held, with what its blob turns out to have.
void Recovery::recover_draft(Transaction& tx, const Version& version, bool power_cut) {
  if (version.cause.empty()) {
    Versions::hold(
        tx, version.id,
        power_cut ? "it was still open, or not synced, when the power was cut" : Version::kOpenAtDeath);
  }
  // Its close may have come, and not been recorded.
  Tree::note_missing(tx, version.node, version.id);
  Node node = tx.nodes.get(version.node);
  node.size_bytes = version.size_bytes;
  const auto save_as_of = [&](const struct stat& file) {
    if (const int64_t written_ns = to_ns(file.st_mtim); written_ns > node.ctime_ns) {
      node.attributes.mtime_ns = written_ns;
      node.ctime_ns = written_ns;
    }
    Tree::save(tx, node);
  };
  struct stat status{};
  if (version.slot) {
    // Its last write was no later than the pack's.
    ::fstatat(parts_.blobs.directory(), Packs::name_of(version.slot.pack).c_str(), &status, 0);
    save_as_of(status);
    return;
  }

  const Result<Fd> data = parts_.blobs.open(version.blob, O_RDWR);
  const bool found = data && ::fstat(data->get(), &status) == 0;
  if (found && version.is_partial)
    status.st_size = static_cast<off_t>(fit_to_away_blocks(tx, version, data->get()));
  Versions::set_size(tx, version.id, status.st_size);
  Versions::set_blob_bytes(tx, version.blob, found ? Blobs::measure(data->get()) : 0);
  node.size_bytes = status.st_size;
  save_as_of(status);

  const bool is_unreadable = !data && data.error().code != ENOENT;
  // One that has never been written to has no file.
  const bool is_missing = !found && (is_unreadable || version.size_bytes > 0 || version.synced);
  if (is_missing || (power_cut && !version.synced && status.st_size == 0))
    parts_.disposal.declare_lost(
        tx, version.id, {EIO, is_unreadable ? data.error().message : "its data never reached the disk"});
}

/// The monotonic clock may have started over, and the `hold` patterns may be others now.
Result<> Recovery::restart_clocks() {
  Ledger& ledger = parts_.ledger;
  TRY(ledger.in_slices([](Transaction& tx) {
    const std::vector<Step> page = tx.steps.delayed_until(INT64_MAX, Ledger::kRowsPerSlice);
    for (const Step& step : page) Queue::hasten(tx, step.id);
    return !page.empty();
  }));
  const std::vector<Id> waiting = TRY(ledger.transact([](Transaction& tx) { return tx.names.waiting(); }));
  for (std::span rest(waiting); !rest.empty();) {
    const std::span page = rest.first(std::min(rest.size(), Ledger::kRowsPerSlice));
    rest = rest.subspan(page.size());
    TRY(ledger.transact([&](Transaction& tx) {
      for (const Id id : page) {
        const Name name = tx.names.get(id);
        parts_.planner.schedule(tx, name, tx.nodes.get(name.node));
      }
    }));
  }
  return {};
}

Result<Meta> Recovery::finish() {
  Ledger& ledger = parts_.ledger;
  Meta meta = TRY(ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    const uint64_t kept_bytes = tx.versions.total_blob_bytes();
    parts_.account.open_with(kept_bytes);
    // Nodes made from one image have the same spool, and nothing need tell them apart. So a writer id is kept
    // only while there may be a temporary to resume.
    if (kept_bytes == 0 && tx.attempts.all().empty() && !tx.kept_files.any())
      Fences::change_writer(tx, parts_.tree, ledger.runtime().random_bytes(kSpoolIdBytes));
    return tx.meta();
  }));
  TRY(ledger.sync());
  SpoolLock lock(ledger.mutex());
  // From here on the database itself says that it is in use, so a missing log is noticed.
  parts_.ledger_file.checkpoint_now();
  const std::vector<Garbage> garbage = parts_.account.take_garbage();
  lock.unlock();
  parts_.account.delete_garbage(garbage);
  return meta;
}

Result<> Recovery::record_clean_stop() {
  SpoolLock lock(parts_.ledger.mutex());
  const bool has_data = parts_.account.used_bytes() > 0;
  lock.unlock();
  if (has_data && ::syncfs(parts_.blobs.directory()) != 0) return fail_errno("cannot sync the spool");
  // A deleted blob that a power cut brought back would pass for one that the ledger has lost.
  TRY(sync_fd(parts_.blobs.directory()));
  TRY(parts_.ledger.transact([](Transaction& tx) { tx.change_meta().running = false; }));
  return parts_.ledger.sync();
}

}  // namespace penstock::spool
