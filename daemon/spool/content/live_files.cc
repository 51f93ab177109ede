#include "spool/content/live_files.h"

#include <vector>

#include "base/log.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

/// A log that stays open for months would otherwise keep each kept file that it ever had.
void rest_on_delivered(Transaction& tx, const Node& node) {
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  if (!sealed || tx.kept_files.of(node.id).empty() || !Retention::is_at_destination(tx, node, *sealed))
    return;
  const Checksum delivered = tx.versions.checksum_of(*sealed);
  std::vector<Block> blocks = blocks_of(tx.away.of(node.draft));
  std::erase_if(blocks, [&](const Block& block) { return !delivered.has(block); });
  Versions::mark_away(tx, node.draft, blocks, kDeliveredFile);
}

}  // namespace

Result<> LiveFiles::recover() {
  if (parts_.options.live.empty()) return {};
  std::vector<Version> drafts;
  TRY(parts_.ledger.transact([&](Transaction& tx) {
    drafts = tx.versions.local_drafts_and_copies();
    std::erase_if(drafts, [&](const Version& version) {
      return version.cause != Version::kOpenAtDeath || !parts_.tree.is_live(tx, version.node);
    });
  }));
  for (const Version& draft : drafts) {
    ChoreCall call;
    if (const Result<> sealed = parts_.handles.seal_held(call, draft.node); !sealed)
      log::warning("a live file stays held: {}", sealed.error().message);
  }
  return {};
}

bool LiveFiles::is_due() {
  if (parts_.options.live.empty() || parts_.open_files.all().empty()) return false;
  const Instant now = parts_.ledger.runtime().now();
  const bool is_time = now >= next_;
  if (is_time) next_ = now + parts_.options.live_interval;
  parts_.dispatcher_alarm.ring_within(next_ - now);
  return is_time;
}

void LiveFiles::run() {
  const auto changed = parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    std::vector<Id> nodes;
    for (const auto& [id, file] : parts_.open_files.all()) {
      if (file->writers == 0 || !file->size_bytes || !parts_.tree.is_live(tx, id)) continue;
      // One on its way is enough.
      const std::optional<Step> upload = tx.steps.last_upload_of(id);
      if (!upload || !upload->in_flight) nodes.push_back(id);
    }
    return nodes;
  });
  for (const Id node : changed.value_or(std::vector<Id>())) {
    ChoreCall call;
    // The ledger tells of its own failure, and the close tries again.
    std::ignore =
        parts_.handles.with_file(call, node, [&](const Handle& handle) { return send(call, handle); });
  }
}

Result<> LiveFiles::send(Call& call, const Handle& handle) {
  const Id node = handle.file->node;
  DraftWriter writer = parts_.handles.writer(call, handle);
  if (!writer.draft() || !writer.draft()->doubt.empty()) return {};
  TRY(parts_.ledger.transact([&](Transaction& tx) { rest_on_delivered(tx, tx.nodes.get(node)); }));
  return writer.send_so_far();
}

}  // namespace penstock::spool
