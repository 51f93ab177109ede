#include "spool/dispatch/streams.h"

#include <fcntl.h>

#include <algorithm>

#include "base/log.h"
#include "base/path.h"
#include "spool/dispatch/kept_files.h"
#include "spool/queue/conflicts.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

constexpr size_t kMostBatches = 8;
/// While one is synced and answered, the next is on the wire.
constexpr size_t kMostBatchesOfOne = 2;
/// So many batches fit into the spool: one that is written, two on their way, and one that is being freed.
constexpr uint64_t kBatchesInSpool = 4;
/// Each batch costs two syncs and a punch, however small it is.
constexpr Duration kGatherBlocks = std::chrono::milliseconds(100);
constexpr Duration kRetryBatch = std::chrono::seconds(1);
/// Damage on the way passes, and damage in the spool does not. So it takes some seconds to give up on a
/// version, and that holds only until the writers have heard of it.
constexpr int kQuickFailures = 3;
constexpr size_t kWorthABatch = 12;
constexpr int kMostFailures = 8;
constexpr Duration kGiveUpFor = std::chrono::seconds(10);

constexpr uint64_t kShedStepBytes = 8 * kMiB;
/// Pages that were still being written at one step are freed at a later one.
constexpr uint64_t kShedAgainBytes = 256 * kMiB;

Handoff batch_for(const Version& version, const Attributes& attributes, std::string path, SumKinds sums) {
  return {.operation = {.kind = OperationKind::batch,
                        .path = std::move(path),
                        .attributes = attributes,
                        .user = {attributes.uid, attributes.gid},
                        .version = version.id,
                        .wanted_sums = sums},
          .blob = version.blob};
}

}  // namespace

void Streams::offer(Id version, std::span<const Block> blocks) {
  if (blocks.empty()) return;
  SharedEntry& entry = entries_[version];
  if (!entry) entry = std::make_shared<Entry>();
  const bool is_first = entry->waiting() == 0;
  if (is_first) entry->gathered_by = parts_.ledger.runtime().now() + kGatherBlocks;
  entry->stream.offer(blocks);
  if (parts_.sender.is_paused() || parts_.sender.is_failing()) {
    shed_cache(version, *entry, blocks.back().index * kBlockBytes);
    if (!is_first) return;
  }
  if (is_due(*entry)) {
    parts_.dispatcher_alarm.ring_now();
  } else if (is_first) {
    parts_.dispatcher_alarm.ring_within(kGatherBlocks);
  }
}

void Streams::withdraw(Id version, Extent changed) {
  if (const auto entry = entries_.find(version); entry != entries_.end())
    entry->second->stream.withdraw(changed);
}

bool Streams::let_leave(Id version, std::span<const Block> blocks) {
  SharedEntry& entry = entries_[version];
  if (!entry) entry = std::make_shared<Entry>();
  if (!std::exchange(entry->is_leaving, true) || entry->next_try <= parts_.ledger.runtime().now())
    entry->has_given_up = false;
  entry->stream.restrict_to(blocks);
  entry->gathered_by = {};
  parts_.dispatcher_alarm.ring_now();
  return !entry->has_given_up;
}

bool Streams::is_leaving(Id version) const {
  const auto entry = entries_.find(version);
  return entry != entries_.end() && entry->second->is_leaving;
}

bool Streams::is_moving_out(Id version) const {
  const auto entry = entries_.find(version);
  return versions_in_batches_.contains(version) ||
         (entry != entries_.end() && entry->second->is_moving_out());
}

bool Streams::is_moving_out() const {
  return std::ranges::any_of(entries_, [](const auto& entry) { return entry.second->is_moving_out(); });
}

std::vector<Id> Streams::with_news() const {
  std::vector<Id> versions;
  for (const auto& [version, entry] : entries_) {
    if (entry->has_news()) versions.push_back(version);
  }
  return versions;
}

Streams::News Streams::take_news(Id version) {
  const auto entry = entries_.find(version);
  if (entry == entries_.end()) return {};
  return {entry->second->stream.take_confirmed(), std::exchange(entry->second->lost_kept_file, std::nullopt)};
}

size_t Streams::batch_blocks() const {
  const uint64_t limit = parts_.account.limit_bytes();
  return limit == 0 ? kMaxBatchBlocks
                    : std::clamp<uint64_t>(limit / kBatchesInSpool / kBlockBytes, 1, kMaxBatchBlocks);
}

bool Streams::is_due(const Entry& entry) const {
  const size_t out = entry.stream.batches().size();
  if (entry.waiting() == 0 || entry.lost_kept_file || entry.next_try > parts_.ledger.runtime().now())
    return false;
  const uint64_t limit = parts_.account.limit_bytes();
  const bool is_nearly_full = limit != 0 && parts_.account.used_bytes() > limit - limit / kBatchesInSpool;
  if (out == 0 && (is_nearly_full || entry.gathered_by <= parts_.ledger.runtime().now())) return true;
  return out < kMostBatchesOfOne && entry.waiting() >= std::min(batch_blocks(), kWorthABatch);
}

bool Streams::advance(Transaction& tx) {
  const bool can_send = parts_.sender.takes_blocks() && !parts_.sender.is_paused();
  size_t batches = versions_in_batches_.size();
  bool has_work = false;
  // Each in turn.
  std::vector<std::pair<Id, SharedEntry>> line(entries_.upper_bound(last_served_), entries_.end());
  line.insert(line.end(), entries_.begin(), entries_.upper_bound(last_served_));
  for (const auto& [id, entry] : line) {
    const std::optional<Version> version = tx.versions.find(id);
    const bool is_closed = version && (version->digest || version->status == VersionStatus::sealed);
    const bool is_spent = entry->is_leaving ? is_closed && !entry->is_moving_out() && !entry->has_given_up
                                            : version && (!version->cause.empty() ||
                                                          (is_closed && entry->temporary_beside.empty()));
    if (!version || version->blob == 0 || is_spent || !tx.nodes.has(version->node) ||
        (is_closed && is_being_sent(tx, *version))) {
      tx.after_commit([this, id = id]() REQUIRES(spool_lock) { end(id); });
      continue;
    }
    std::optional<Handoff> handoff = entry->is_leaving ? std::nullopt : plan_ahead(tx, entry, *version);
    has_work |= entry->waiting() > 0 && (entry->is_leaving || handoff);
    const Duration delay = std::max(entry->next_try, entry->gathered_by) - parts_.ledger.runtime().now();
    if (entry->waiting() > 0 && delay > Duration()) parts_.dispatcher_alarm.ring_within(delay);
    if (!can_send || batches >= kMostBatches || !is_due(*entry)) continue;
    if (entry->is_leaving) handoff = plan_leaving(tx, *entry, *version);
    if (!handoff) continue;
    ++batches;
    tx.after_commit([this, entry = entry, handoff = std::move(*handoff)]()
                        REQUIRES(spool_lock) { start_batch(entry, handoff); });
  }
  return has_work && !parts_.sender.is_paused() && (!parts_.sender.is_connected() || can_send);
}

/// None unless its directory is at the destination and likely to stay.
std::optional<Handoff> Streams::plan_ahead(Transaction& tx, const SharedEntry& entry,
                                           const Version& version) {
  const std::optional<Name> name = tx.names.oldest_of(version.node);
  const Place directory = name ? parts_.tree.place_of_directory(tx, name->parent) : Place();
  const Node node = tx.nodes.get(version.node);
  const bool is_wanted = name && !directory.is_withheld && !directory.looks_temporary &&
                         node.state != FileState::blocked && !name->state.is_withheld();
  if (!entry->temporary_beside.empty() &&
      (!is_wanted || directory.path != parent_of(entry->temporary_beside))) {
    tx.after_commit([this, id = version.id, entry]() REQUIRES(spool_lock) { drop_temporary(id, *entry); });
    return std::nullopt;
  }
  if (!is_wanted || entry->waiting() == 0) return std::nullopt;
  parts_.planner.enqueue_directory(tx, name->parent);
  if (is_in_motion(tx, directory.path)) return std::nullopt;
  return batch_for(version, node.attributes, join_path(directory.path, name->text), parts_.sums);
}

std::optional<Handoff> Streams::plan_leaving(Transaction& tx, const Entry& entry, const Version& version) {
  const std::string path = entry.temporary_beside.empty()
                               ? parts_.tree.any_path_of(tx, version.node).value_or("a removed file")
                               : entry.temporary_beside;
  Handoff handoff = batch_for(version, tx.nodes.get(version.node).attributes, path, parts_.sums);
  const std::optional<KeptFile> own = KeptFiles::own_of(tx, version);
  const bool is_new = !own || (own->id != entry.made_kept_file && tx.away.versions_in(own->id).empty());
  // The batch that makes the kept file wipes out whatever has gone before it.
  if (is_new && versions_in_batches_.contains(version.id)) return std::nullopt;
  handoff.operation.kept = (own ? *own : KeptFiles::add_for(tx, version, handoff.operation.user)).name();
  handoff.operation.kept_is_new = is_new;
  return handoff;
}

void Streams::start_batch(const SharedEntry& entry, Handoff handoff) {
  Operation& operation = handoff.operation;
  const Id version = operation.version;
  const auto batch = entry->stream.start_batch(
      batch_blocks(), operation.kept ? std::optional(operation.kept->id) : std::nullopt);
  Checksum& content = handoff.content.checksum.emplace();
  for (const auto& [index, digest] : batch->to_send) content.blocks.push_back({index, digest});
  for (const auto& [index, digest] : batch->sent_before) handoff.content.sent_before.push_back(index);
  operation.size_bytes = content.size_bytes =
      content.blocks.empty() ? 0 : extent_of_block(content.blocks.back().index).end();
  if (!operation.kept) entry->temporary_beside = operation.path;
  entry->user = operation.user;
  last_served_ = version;
  versions_in_batches_.insert(version);
  batch->progress = parts_.side.post(
      std::move(handoff), [this, version, entry, batch](const Outcome& outcome) REQUIRES(spool_lock) {
        versions_in_batches_.erase(versions_in_batches_.find(version));
        on_answer(version, *entry, batch, outcome);
      });
  if (is_due(*entry)) parts_.dispatcher_alarm.ring_now();
}

void Streams::on_answer(Id version, Entry& entry, Stream::Batches::iterator batch, const Outcome& outcome) {
  const std::optional<Id> kept_file = batch->kept_file;
  const uint64_t first_byte = batch->to_send.empty() ? 0 : batch->to_send.begin()->first * kBlockBytes;
  bool has_failed = false;
  if (outcome.kind == Outcome::Kind::done) {
    const Checksum& held = outcome.checksum.value();
    has_failed = !entry.stream.finish_batch(batch, held);
    entry.refusal.clear();
    if (!has_failed) entry.failures = 0;
    if (!kept_file) {
      shed_cache(version, entry, first_byte);
      return;
    }
    if (entry.stream.has_confirmed()) parts_.in_flight.note_activity();
    entry.made_kept_file = *kept_file;
    entry.temporary_beside.clear();
    if (std::optional<Error> damage = damage_in(version, *kept_file, held))
      entry.lost_kept_file = {*kept_file, std::move(*damage)};
  } else {
    has_failed = entry.stream.fail_batch(batch) && outcome.kind == Outcome::Kind::damaged;
    if (outcome.kind == Outcome::Kind::refused || outcome.kind == Outcome::Kind::postponed)
      on_refusal(entry, kept_file, outcome.error);
  }
  // The upload will find out whether the spool's copy is damaged.
  if (!has_failed || ++entry.failures < kQuickFailures) return;
  entry.has_given_up |= entry.failures >= kMostFailures;
  entry.next_try = parts_.ledger.runtime().now() + (entry.has_given_up ? kGiveUpFor : kRetryBatch);
}

void Streams::on_refusal(Entry& entry, std::optional<Id> kept_file, const Error& cause) {
  if (!kept_file) {
    log::debug("a file will not be sent ahead: {}", cause.message);
    entry.has_given_up |= !entry.is_leaving;
    return;
  }
  if (cause.code == kKeptFileLost) {
    entry.lost_kept_file = {*kept_file, {kKeptFileLost, "it is gone"}};
    return;
  }
  if (std::exchange(entry.refusal, cause.message) != cause.message)
    log::warning("blocks cannot leave the full spool: {}", cause.message);
  parts_.in_flight.note_postponed(0, entry.user.uid, cause.message);
  entry.has_given_up = cause.code == EMLINK;
  entry.next_try = parts_.ledger.runtime().now() + kRetryBatch;
}

/// The receiver also tells of older blocks, if it has reason to doubt them.
std::optional<Error> Streams::damage_in(Id version, Id kept_file, const Checksum& held) {
  if (held.blocks.empty()) return std::nullopt;
  const auto away =
      parts_.ledger.transact_locked([&](Transaction& tx) { return tx.away.among(version, held.blocks); });
  for (const auto& [block, holder] : away.value_or(std::vector<AwayBlock>())) {
    const Extent extent = extent_of_block(block.index);
    if (holder == kept_file && !held.blocks_in(extent).empty() && !held.has(block))
      return Error{kKeptFileLost, fmt::format("the part from {} on differs", format_bytes(extent.offset))};
  }
  return std::nullopt;
}

void Streams::drop_temporary(Id version, Entry& entry) {
  if (entry.temporary_beside.empty()) return;
  entry.stream.forget_temporary();
  parts_.side.post({{.kind = OperationKind::drop,
                     .path = std::exchange(entry.temporary_beside, ""),
                     .user = entry.user,
                     .version = version}},
                   [](const Outcome&) {});
}

void Streams::end(Id version) {
  const auto entry = entries_.extract(version);
  if (!entry) return;
  for (const Stream::Batch& batch : entry.mapped()->stream.batches()) batch.progress->cancelled = true;
  drop_temporary(version, *entry.mapped());
}

std::string Streams::hand_over(Id version) {
  const auto entry = entries_.find(version);
  if (entry == entries_.end()) return "";
  std::string path = std::exchange(entry->second->temporary_beside, "");
  end(version);
  return path;
}

/// Starts writing what will not be read soon to disk, and frees the pages that are there already. A long
/// stream then reuses a little memory, instead of pushing the writer's own files out of the cache. Nothing
/// waits for this.
void Streams::shed_cache(Id version, Entry& entry, uint64_t cold_bytes) {
  if (entry.is_leaving || cold_bytes < entry.shed_bytes + kShedStepBytes || shedding_.exchange(true)) return;
  const uint64_t from = entry.shed_bytes - std::min(entry.shed_bytes, kShedAgainBytes);
  entry.shed_bytes = cold_bytes;
  // A version that began empty has a blob of its own id. Any other is left as it is.
  shedder_->submit([this, blob = version, from, length = cold_bytes - from] {
    if (const Result<Fd> data = parts_.blobs.open(blob, O_RDONLY))
      ::posix_fadvise(data->get(), static_cast<off_t>(from), static_cast<off_t>(length), POSIX_FADV_DONTNEED);
    shedding_ = false;
  });
}

}  // namespace penstock::spool
