#include "spool/content/overflow.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/crash_point.h"
#include "base/log.h"
#include "base/sparse.h"
#include "spool/queue/queue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr size_t kMostCandidates = 16384;

/// Takes out of `blocks` those that are not this version's to move, and returns the versions that share the
/// rest.
///
/// A block of a shared blob belongs to the oldest version that has it, which never changes. So no block in a
/// kept file is overwritten while another version rests on it.
std::vector<Id> keep_movable(Transaction& tx, const Version& version, std::vector<Block>& blocks) {
  uint64_t start = 0;
  uint64_t end = kMaxFileBytes;
  std::vector<Id> sharers;
  for (const Version& other : tx.versions.with_blob(version.blob)) {
    if (other.id < version.id) {
      start = std::max(start, other.size_bytes);
      continue;
    }
    sharers.push_back(other.id);
    if (other.id > version.id) end = std::min(end, version.size_bytes);
    // Its upload has been told what is where.
    if (is_being_sent(tx, other)) end = 0;
  }
  std::erase_if(blocks, [&](const Block& block) {
    const Extent extent = extent_of_block(block.index);
    return sharers.empty() || extent.offset < start || extent.end() > end;
  });
  tx.away.keep_local(version.id, blocks);
  return sharers;
}

/// Those of `blocks` that no version needs in `blob`.
std::vector<Extent> needless_in(Transaction& tx, Id blob, std::vector<Block> blocks) {
  const std::vector<Version> users = tx.versions.with_blob(blob);
  if (users.empty()) return {};
  for (const Version& user : users) {
    const Checksum away{.blocks = blocks_of(tx.away.among(user.id, blocks))};
    std::erase_if(blocks, [&](const Block& block) {
      if (user.status == VersionStatus::sealed && block.index * kBlockBytes >= user.size_bytes) return false;
      return !away.has(block) || user.has_joint_in(block);
    });
  }
  std::vector<Extent> extents;
  for (const Block& block : blocks) append_extent(extents, extent_of_block(block.index));
  return extents;
}

/// What the destination has of a draft, since it went on from the version there.
Checksum delivered_part_of(Transaction& tx, const Version& version) {
  const Node node = tx.nodes.get(version.node);
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  const bool goes_on = node.draft == version.id && version.blob != version.id && node.links == 1;
  return goes_on && sealed && Retention::is_at_destination(tx, node, *sealed)
             ? tx.versions.checksum_of(*sealed)
             : Checksum();
}

}  // namespace

bool Overflow::is_due() {
  return parts_.pressure.need() != Pressure::Need::none || !parts_.streams.with_news().empty();
}

template <class Work>
Result<> Overflow::with_content(Id node, const Work& work) {
  return parts_.handles.with_file(call_, node, [&](const Handle& handle) -> Result<> {
    const LockedContent locked(call_, handle.file);
    return work(locked);
  });
}

void Overflow::run() {
  SpoolLock lock(parts_.ledger.mutex());
  const Pressure::Need need = parts_.pressure.begin_relief();
  const std::vector<Id> with_news = parts_.streams.with_news();
  lock.unlock();

  bool has_found = !with_news.empty();
  const auto make_room = [&]() -> Result<> {
    Departures departures;
    for (const Id version : with_news) TRY(take_news(version, departures));
    if (need != Pressure::Need::none) TRY(give_up_copies());
    if (need == Pressure::Need::blocks && !has_found) has_found = TRY(choose_blocks(departures));
    if (departures.empty()) return {};
    TRY(parts_.ledger.sync());
    crash_point("spool.before_punch");
    for (const Departure& departure : departures)
      TRY(with_content(departure.node,
                       [&](const LockedContent& locked) { return complete(locked, departure); }));
    crash_point("spool.after_punch");
    return {};
  };
  if (const Result<> made = make_room(); !made)
    log::warning("cannot make room in the spool: {}", made.error().message);

  lock.lock();
  parts_.pressure.end_relief(has_found, parts_.ledger.runtime().now());
}

Result<> Overflow::take_news(Id version_id, Departures& departures) {
  const std::optional<Version> found =
      TRY(parts_.ledger.transact([&](Transaction& tx) { return tx.versions.find(version_id); }));
  if (!found) return {};
  return with_content(found->node, [&](const LockedContent& locked) -> Result<> {
    BlockMover mover(parts_.mover, call_, locked);
    SpoolLock lock(parts_.ledger.mutex());
    const Streams::News news = parts_.streams.take_news(version_id);
    crash_point("spool.before_leave");
    TRY(parts_.ledger.transact_locked([&](Transaction& tx) {
      const std::optional<Version> version = tx.versions.find(version_id);
      if (!version || news.lost_kept_file || locked.file().is_coming_home) return;
      // A power cut may take back the growth of its blob.
      if ((*locked).draft && (*locked).draft->version == version_id)
        Versions::set_size(tx, version_id, (*locked).data_bytes);
      for (auto [holder, blocks] : news.confirmed) {
        for (const Id sharer : keep_movable(tx, *version, blocks))
          Versions::mark_away(tx, sharer, blocks, holder);
        if (!blocks.empty())
          tx.after_commit([&departures, departure = Departure{version->node, version->blob, blocks}] {
            departures.push_back(departure);
          });
      }
      mover.refresh(tx);
    }));
    lock.unlock();
    return news.lost_kept_file ? mover.declare_lost(news.lost_kept_file->first, news.lost_kept_file->second)
                               : Result<>();
  });
}

Result<> Overflow::complete(const LockedContent& locked, const Departure& departure) {
  // A write may have brought one home again meanwhile.
  const std::vector<Extent> needless = TRY(parts_.ledger.transact(
      [&](Transaction& tx) { return needless_in(tx, departure.blob, departure.blocks); }));
  if (needless.empty()) return {};
  const Fd data = TRY(parts_.blobs.open(departure.blob, O_RDWR));
  TRY(punch(*locked, departure.blob, data.get(), needless));
  return {};
}

/// Returns the room that it has made.
Result<uint64_t> Overflow::punch(FileContent& content, Id blob, int fd, std::span<const Extent> ranges) {
  uint64_t freed = 0;
  for (const Extent& range : ranges) {
    const uint64_t bytes = Blobs::measure(fd, range);
    TRY(punch_hole(fd, range));
    parts_.space.note_growth(content, blob, 0, -static_cast<int64_t>(bytes));
    freed += bytes;
  }
  return freed;
}

Result<> Overflow::give_up_copies() {
  const std::vector<Id> nodes = TRY(parts_.ledger.transact(
      [&](Transaction& tx) REQUIRES(spool_lock) { return parts_.open_files.with_spare_copy(tx); }));
  for (const Id node : nodes) {
    TRY(with_content(node, [&](const LockedContent& locked) -> Result<> {
      if (TRY(parts_.ledger.transact(
              [&](Transaction& tx) { return parts_.retention.give_up_copy(tx, node); })))
        (*locked).unload();
      return {};
    }));
  }
  return {};
}

/// The largest first.
Result<std::vector<Version>> Overflow::candidates() {
  std::vector<Version> versions = TRY(parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    std::vector<Version> all = tx.versions.large_and_undelivered(Packs::kMostBlobBytes, kMostCandidates);
    // And what only an open file has any more.
    for (const auto& [id, file] : parts_.open_files.all()) {
      const std::optional<Node> node = tx.nodes.find(id);
      const std::optional<Version> shown = tx.versions.find(node ? node->shown() : 0);
      if (shown && shown->is_delivered() && shown->blob != 0) all.push_back(*shown);
    }
    return all;
  }));
  for (Version& version : versions) {
    const Result<Fd> data = version.slot ? Fd() : parts_.blobs.open(version.blob, O_RDONLY);
    // An open draft may be about to fill room that it has reserved.
    const uint64_t least = version.digest ? 0 : kPageBytes;
    version.blob_bytes = data && *data ? std::max(Blobs::measure(data->get()), least) : 0;
  }
  std::erase_if(versions, [](const Version& version) { return version.blob_bytes == 0; });
  std::ranges::stable_sort(versions, std::greater(), &Version::blob_bytes);
  return versions;
}

/// Enough for half of the spool, so that few files come to depend on the receiver. Returns whether there were
/// any.
Result<bool> Overflow::choose_blocks(Departures& departures) {
  SpoolLock lock(parts_.ledger.mutex());
  const uint64_t wanted = parts_.account.used_bytes() / 2;
  lock.unlock();
  const std::vector<Version> versions = TRY(candidates());
  uint64_t chosen = 0;
  for (const Choice choice : {Choice::inner, Choice::first_too, Choice::last_too, Choice::awaited_too}) {
    for (auto version = versions.begin(); version != versions.end() && chosen <= wanted; ++version) {
      // One that cannot be read must not stand in the way of the others.
      std::ignore = with_content(version->node, [&](const LockedContent& locked) -> Result<> {
        chosen += std::min(TRY(free_from(locked, version->id, choice, departures)), version->blob_bytes);
        return {};
      });
    }
    if (chosen > 0) return true;
  }
  return false;
}

Result<Checksum> Overflow::checksum_of(FileContent& content, const Version& version) {
  if (content.draft && content.draft->version == version.id && !content.draft->failure)
    return content.data ? content.draft->hasher.finish(content.data->get()) : Checksum();
  if (version.digest)
    return parts_.ledger.transact([&](Transaction& tx) { return tx.versions.checksum_of(version); });
  const Fd data = TRY(parts_.blobs.open(version.blob, O_RDONLY));
  return parts_.loader.checksum_of(data.get(), version.id, Blobs::length_of(data.get()));
}

/// Returns about how much room that makes.
Result<uint64_t> Overflow::free_from(const LockedContent& locked, Id version_id, Choice choice,
                                     Departures& departures) {
  const std::optional<Version> version =
      TRY(parts_.ledger.transact([&](Transaction& tx) { return tx.versions.find(version_id); }));
  if (!version || version->blob == 0 || locked.file().is_coming_home) return 0;
  Checksum content = TRY(checksum_of(*locked, *version));
  const uint64_t freed = TRY(cut_tail(*locked, *version)) + TRY(punch_zeros(*locked, *version, content));
  const std::optional<Draft>& draft = (*locked).draft;
  const Extent awaited = draft && draft->version == version_id ? draft->awaited : Extent();
  std::erase_if(content.blocks, [&](const Block& block) {
    const Extent extent = extent_of_block(block.index);
    return (choice < Choice::first_too && block.index == 0) ||
           (choice < Choice::last_too && extent.end() > content.size_bytes) ||
           (choice < Choice::awaited_too && extent.offset < awaited.end() && awaited.offset < extent.end());
  });
  return freed + TRY(send_out(locked, *version, std::move(content.blocks), departures)) * kBlockBytes;
}

/// A draft that went on from the version, and was discarded or got a blob of its own, has left bytes behind
/// the end. They take room, and a batch would send them as a part of the last block.
Result<uint64_t> Overflow::cut_tail(FileContent& content, const Version& version) {
  const bool is_last_user = TRY(parts_.ledger.transact([&](Transaction& tx) {
    return std::ranges::all_of(tx.versions.with_blob(version.blob), [&](const Version& user) {
      return user.status == VersionStatus::sealed && user.size_bytes <= version.size_bytes;
    });
  }));
  if (!is_last_user) return 0;
  const Fd data = TRY(parts_.blobs.open(version.blob, O_RDWR));
  if (Blobs::length_of(data.get()) <= version.size_bytes) return 0;
  // Or a power cut could give the blob back to that draft.
  TRY(parts_.ledger.sync());
  const uint64_t before = Blobs::measure(data.get());
  if (::ftruncate(data.get(), static_cast<off_t>(version.size_bytes)) != 0)
    return fail_errno("cannot truncate in the spool");
  crash_point("spool.tail_cut");
  const uint64_t freed = before - std::min(before, Blobs::measure(data.get()));
  parts_.space.note_growth(content, version.blob, 0, -static_cast<int64_t>(freed));
  return freed;
}

/// `dd if=/dev/zero`: a block of zeros need go nowhere, since a hole reads the same.
Result<uint64_t> Overflow::punch_zeros(FileContent& content, const Version& version,
                                       const Checksum& checksum) {
  std::vector<Block> stay = checksum.blocks;
  if (version.joint_at != 0) stay.push_back({version.joint_at / kBlockBytes});
  std::vector<Extent> others(stay.size());
  std::ranges::transform(stay, others.begin(),
                         [](const Block& block) { return extent_of_block(block.index); });
  // A later version may have appended to the last block.
  const Extent full_blocks{0, round_down(checksum.size_bytes, kBlockBytes)};
  const Fd data = TRY(parts_.blobs.open(version.blob, O_RDWR));
  return punch(content, version.blob, data.get(),
               without(data_in(data.get(), full_blocks), united(std::move(others))));
}

/// Returns how many will leave.
Result<size_t> Overflow::send_out(const LockedContent& locked, const Version& version,
                                  std::vector<Block> blocks, Departures& departures) {
  const Id version_id = version.id;
  BlockMover mover(parts_.mover, call_, locked);
  return parts_.ledger.transact([&](Transaction& tx) REQUIRES(spool_lock) -> size_t {
    if (!tx.versions.has(version_id) || !tx.nodes.has(version.node)) return 0;
    keep_movable(tx, tx.versions.get(version_id), blocks);

    Departure unchanged{version.node, version.blob};
    const Checksum delivered = delivered_part_of(tx, version);
    std::ranges::copy_if(blocks, std::back_inserter(unchanged.blocks),
                         [&](const Block& block) { return delivered.has(block); });
    if (!unchanged.blocks.empty()) {
      Versions::mark_away(tx, version_id, unchanged.blocks, kDeliveredFile);
      mover.refresh(tx);
      tx.after_commit([&departures, unchanged] { departures.push_back(unchanged); });
      for (const Block& block : unchanged.blocks)
        parts_.streams.withdraw(version_id, extent_of_block(block.index));
      return unchanged.blocks.size();
    }
    if (blocks.empty() || !parts_.streams.let_leave(version_id, blocks)) return 0;
    return blocks.size();
  });
}

}  // namespace penstock::spool
