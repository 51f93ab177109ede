#include "spool/recovery.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "spool/outcomes.h"
#include "spool/status.h"

namespace penstock::spool {
namespace {

constexpr size_t kSpoolIdBytes = 16;

std::string boot_id() { return read_small_file("/proc/sys/kernel/random/boot_id").value_or(""); }

/// Whether the spool's disk may have dropped what it had accepted, as opposed to the daemon merely dying.
bool was_power_cut(const Core& core, const Meta& meta) {
  return meta.running && (meta.boot_id != boot_id() || core.witness.recall().value_or(0) > meta.changes);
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
  core.rows.set_blob_bytes(version.blob, found ? Store::measure(data->get()) : 0);

  auto node = core.rows.get<Node>(version.node);
  node.size_bytes = version.size_bytes;
  if (to_ns(status.st_mtim) > node.ctime_ns) node.attributes.mtime_ns = node.ctime_ns = to_ns(status.st_mtim);
  core.rows.update(node);
  if (!found || (power_cut && !version.synced && version.size_bytes == 0)) {
    declare_lost(core, version.id, "its data never reached the disk");
  }
}

void recover_rows(Core& core, bool power_cut) {
  for (const Step& step : core.rows.steps_out_or_errands()) {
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

}  // namespace

Result<> check_destination(Rows& rows, const Options& options) {
  const std::optional<Meta> meta = rows.find<Meta>(1);
  if (!meta || meta->destination == options.destination || !rows.has_reached_destination()) return {};
  return fail(
      EINVAL,
      "the spool {} has sent files to {}, and its receipts do not hold for {}. Set `to` back, or give "
      "the mount another spool.",
      printable(options.directory), printable(meta->destination), printable(options.destination));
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

Result<> recover(Core& core, const Meta& before) {
  const bool power_cut = was_power_cut(core, before);
  Meta meta = before;
  ++meta.epoch;
  meta.destination = core.options.destination;
  meta.boot_id = boot_id();
  meta.running = true;
  if (power_cut && meta.missing_since_ns == 0) meta.missing_since_ns = before.changed_ns;
  meta.changed_ns = wall_time_ns();
  core.ledger->start_epoch(meta.epoch);

  uint64_t kept_bytes = 0;
  TRY(core.transact([&] {
    core.rows.update(meta);
    recover_rows(core, power_cut);
    kept_bytes = core.rows.total_blob_bytes();
  }));
  TRY(core.ledger->sync());
  core.witness.record(meta.changes);
  const uint64_t freed_bytes = core.store.delete_garbage(core.store.take_garbage());
  core.store.adjust(0, kept_bytes + freed_bytes);
  core.store.refund(freed_bytes);
  if (meta.missing_since_ns != 0) {
    log::warning("the spool {} went through a power cut: files closed since {} and not synced may be missing",
                 printable(core.options.directory), format_time(meta.missing_since_ns));
  }
  return {};
}

void sweep_orphans(Core& core, const std::stop_token& stop) {
  core.store.each_blob_on_disk([&](Id blob) {
    if (!core.ledger->is_from_earlier_run(blob)) return true;
    const Result<bool> known = core.transact([&]() -> Result<bool> { return core.rows.has_blob(blob); });
    // It may have become garbage in this run, so the usual rule holds.
    if (known && !*known && core.ledger->sync()) core.store.unlink_blob(blob);
    return known && !stop.stop_requested();
  });
}

Result<> record_clean_stop(Core& core) {
  if (core.store.used_bytes() > 0 && ::syncfs(core.store.directory()) != 0)
    return fail_errno("cannot sync the spool");
  TRY(core.transact([&] {
    auto meta = core.rows.get<Meta>(1);
    meta.running = false;
    core.rows.update(meta);
  }));
  TRY(core.ledger->sync());
  core.witness.remove();
  return {};
}

}  // namespace penstock::spool
