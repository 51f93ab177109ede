#include "spool/recovery/recovery.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "spool/dispatch/fences.h"
#include "spool/dispatch/outcomes.h"
#include "spool/mount/node_stat.h"
#include "spool/recovery/orphans.h"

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
  /// The witness vouches that this very ledger is the latest, and is whole.
  bool is_closed = false;
};

Gap examine_gap(const Core& core, const Meta& meta) {
  const std::optional<uint64_t> witnessed = core.witness.recall();
  const bool rebooted = meta.boot_id != boot_id();
  Gap gap;
  // Reading the ledger of a killed daemon with sqlite3 removes the log too, but loses nothing.
  const bool lost_log = core.ledger->log_was_missing() && witnessed != meta.changes;
  gap.has_loss = witnessed > meta.changes || (meta.running && (rebooted || lost_log));
  gap.is_copy = !meta.home.empty() && meta.home != home_of(core.options);
  gap.is_closed = witnessed && !rebooted && !gap.has_loss && !gap.is_copy;
  return gap;
}

/// A draft that was open when the daemon died is held, with what its blob turns out to have.
void recover_draft(Core& core, Version version, bool power_cut) {
  if (version.digest) return;
  const Result<Fd> data = core.store.open_blob(version.blob, O_RDONLY);
  struct stat status{};
  const bool found = data && ::fstat(data->get(), &status) == 0;
  version.size_bytes = status.st_size;
  if (version.cause.empty()) {
    version.cause = power_cut ? "it was still open, or not synced, when the power was cut"
                              : "it was still open when penstockd died";
  }
  core.rows.update(version);
  core.rows.set_blob_bytes(version.blob, found ? BlobStore::measure(data->get()) : 0);

  auto node = core.rows.get<Node>(version.node);
  node.size_bytes = version.size_bytes;
  if (to_ns(status.st_mtim) > node.ctime_ns) node.attributes.mtime_ns = node.ctime_ns = to_ns(status.st_mtim);
  core.rows.update(node);
  if (!found || (power_cut && !version.synced && version.size_bytes == 0)) {
    const bool is_unreadable = !data && data.error().code != ENOENT;
    declare_lost(core, version.id, is_unreadable ? data.error().message : "its data never reached the disk");
  }
}

void recover_rows(Core& core, bool power_cut) {
  for (const Step& step : core.rows.steps_out_or_errands()) {
    if (step.out) record_silence(core, step);
    if (step.errand) {
      abandon_errand(core, step.id);
    } else {
      core.queue.take_back_unanswered(step);
      core.planner.refresh(step.node);
    }
  }
  for (const Node& node : core.rows.removed_nodes()) core.planner.refresh(node.id);
  for (const Version& listed : core.rows.local_drafts_and_copies()) {
    const std::optional<Version> version = core.rows.find<Version>(listed.id);
    if (version && version->status == VersionStatus::draft) recover_draft(core, *version, power_cut);
    core.planner.refresh(listed.node);
  }

  // The monotonic clock may have started over, and the `hold` patterns may be others now.
  core.rows.release_steps(kWithheld);
  std::vector<Id> waiting;
  core.rows.each_due_name(kNotDue, kWithheld,
                          [&](const Name& name) { return waiting.push_back(name.id), true; });
  for (const Id id : waiting) {
    const auto name = core.rows.get<Name>(id);
    core.planner.schedule(name, core.rows.get<Node>(name.node));
    core.planner.refresh(name.node);
  }
}

Meta next_meta(const Core& core, Meta meta, const Gap& gap, const Orphans& orphans) {
  const int64_t now_ns = wall_time_ns();
  if ((gap.has_loss || orphans.with_data > 0) && meta.missing_since_ns == 0) {
    meta.missing_since_ns = meta.changed_ns != 0 ? meta.changed_ns : now_ns;
    if (orphans.oldest_ns > 0) meta.missing_since_ns = std::min(meta.missing_since_ns, orphans.oldest_ns);
  }
  if (!gap.is_closed) meta.gap_until_ns = now_ns;
  meta.rescued_files += orphans.with_data;
  // With orphans left in place, the next start must not trust the ledger either.
  meta.home = orphans.rescued ? home_of(core.options) : "nowhere";
  meta.epoch = std::max(meta.epoch, Ledger::epoch_of(orphans.highest)) + 1;
  meta.destination = core.options.destination;
  meta.boot_id = boot_id();
  meta.running = true;
  meta.changed_ns = now_ns;
  return meta;
}

void log_losses(const Core& core, const Meta& meta, const Orphans& orphans) {
  const std::string spool = printable(core.options.directory);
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

Result<> check_destination(Rows& rows, const Options& options) {
  const std::optional<std::string> destination = rows.destination();
  if (!destination || destination == options.destination || !rows.has_reached_destination()) return {};
  return fail(
      EINVAL,
      "the spool {} has sent files to {}, and its receipts do not hold for {}. Set `to` back, or give "
      "the mount another spool.",
      printable(options.directory), printable(*destination), printable(options.destination));
}

Result<Meta> read_meta(Ledger& ledger, const Options& options) {
  Meta meta;
  TRY(ledger.transact([&]() -> Result<> {
    Rows& rows = ledger.rows();
    if (std::optional<Meta> stored = rows.find<Meta>(1)) {
      meta = std::move(*stored);
    } else {
      meta = {.spool_id = random_bytes(kSpoolIdBytes), .destination = options.destination};
      rows.insert(meta);
      Node root = new_node({::geteuid(), ::getegid()}, S_IFDIR | options.root_mode);
      root.id = kRoot;
      rows.insert(root);
    }
    return check_destination(rows, options);
  }));
  return meta;
}

Result<Recovered> recover(Core& core, const Meta& before) {
  const Gap gap = examine_gap(core, before);
  const Orphans orphans = gap.is_closed ? Orphans() : rescue_orphans(core);
  const Meta meta = next_meta(core, before, gap, orphans);
  core.ledger->start_epoch(meta.epoch);

  uint64_t kept_bytes = 0;
  TRY(core.transact([&] {
    core.rows.update(meta);
    recover_rows(core, gap.has_loss);
    kept_bytes = core.rows.total_blob_bytes();
    // Nodes made from one image have the same spool, and nothing need tell them apart. So a writer id is kept
    // only while there may be a temporary to resume.
    const bool is_idle = kept_bytes == 0 && core.rows.attempts().empty();
    if (is_idle || gap.is_copy) change_writer(core, meta, random_bytes(kSpoolIdBytes));
  }));
  TRY(core.ledger->sync());
  // From here on the database itself says that it is in use, so a missing log is noticed.
  core.ledger->checkpoint_now();
  core.witness.record(meta.changes);
  const uint64_t freed_bytes = core.store.delete_garbage(core.store.take_garbage());
  core.store.adjust(0, kept_bytes + freed_bytes);
  core.store.refund(freed_bytes);
  log_losses(core, meta, orphans);
  return Recovered{.meta = TRY(core.transact([&]() -> Result<Meta> { return core.rows.get<Meta>(1); })),
                   .orphans_are_garbage = gap.is_closed};
}

Result<> record_clean_stop(Core& core) {
  if (core.store.used_bytes() > 0 && ::syncfs(core.store.directory()) != 0)
    return fail_errno("cannot sync the spool");
  // A deleted blob that a power cut brought back would pass for one that the ledger has lost.
  TRY(sync_fd(core.store.directory()));
  TRY(core.transact([&] {
    auto meta = core.rows.get<Meta>(1);
    meta.running = false;
    core.rows.update(meta);
  }));
  return core.ledger->sync();
}

}  // namespace penstock::spool
