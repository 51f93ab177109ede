#include "spool/content/block_mover.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/crash_point.h"
#include "base/sparse.h"
#include "spool/content/loader.h"
#include "spool/dispatch/kept_files.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

using Wait = RemoteBlocks::Wait;

constexpr size_t kBlocksAtOnce = 8;

/// The digest of the joint's block in `version`, with `before` in front of what the blob has. Fails with
/// EBADMSG if that is no longer what was appended.
Result<Checksum> filled_checksum(int fd, const Version& version, Checksum content, Bytes before) {
  const Extent block = extent_of_block(version.joint_at / kBlockBytes, version.size_bytes);
  std::vector<std::byte> bytes(block.length);
  TRY(read_at(fd, std::span(bytes).subspan(version.before_joint().length), version.joint_at));
  const auto hash = [&] {
    FileHasher hasher;
    hasher.write(block.offset, bytes);
    return hasher.finish(-1).value().blocks;
  };
  if (!std::ranges::equal(hash(), content.blocks_in(block)))
    return fail(EBADMSG, "what was appended no longer matches its digest");
  std::ranges::copy(before.first(std::min(before.size(), version.before_joint().length)), bytes.begin());
  content.replace(hash());
  return content;
}

uint64_t total_length(std::span<const Extent> extents) {
  uint64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.length;
  return bytes;
}

}  // namespace

Result<BlockMover::Away> BlockMover::away_in(Extent range) {
  Away away;
  if (content_.delivered) {
    for (const Block& block : content_.delivered->blocks_in(range)) away.blocks.push_back({block});
  } else if (range.offset < content_.away_until) {
    TRY(parts_.ledger.transact([&](Transaction& tx) {
      away.version = tx.versions.get(tx.nodes.get(node_).shown());
      away.blocks = Versions::away_of(tx, away.version, range);
    }));
  }
  return away;
}

void BlockMover::refresh(Transaction& tx) {
  const std::optional<Node> node = tx.nodes.find(node_);
  tx.after_commit([this, end = node ? tx.away.end_of(node->shown()) : 0] { content_.away_until = end; });
}

Result<Fetches> BlockMover::fetch(const RemoteBlocks::Request& request) {
  Id lost_kept_file = kDeliveredFile;
  Result<Fetches> fetches = parts_.remote.get(call_, request, lost_kept_file);
  if (fetches || fetches.error().code != kKeptFileLost) return fetches;
  if (lost_kept_file != kDeliveredFile) TRY(declare_lost(lost_kept_file, fetches.error()));
  return fail(EIO, "{}", fetches.error().message);
}

Result<> BlockMover::declare_lost(Id kept_file, const Error& cause) {
  const std::string text = TRY(parts_.ledger.change([&](Transaction& tx) {
    KeptFiles::retire(tx, kept_file);
    for (const Id id : tx.away.versions_in(kept_file)) {
      const Version version = tx.versions.get(id);
      if (!version.is_delivered() && version.status != VersionStatus::lost)
        parts_.disposal.declare_lost(tx, id, cause);
    }
    const std::optional<Version> draft = tx.versions.find(content_.draft ? content_.draft->version : 0);
    return draft && draft->status == VersionStatus::lost ? draft->cause : "";
  }));
  if (text.empty()) return {};
  content_.draft->doubt = text;
  content_.draft->failure = Error{EIO, text};
  return {};
}

Result<std::vector<Extent>> BlockMover::read(uint64_t offset, MutableBytes out, ReadPattern& pattern) {
  const Extent range{offset, out.size()};
  const Away away = TRY(away_in({offset, range.length + pattern.bytes_ahead_of(range)}));
  const auto is_needed = [&](const AwayBlock& one) { return one.block.index * kBlockBytes < range.end(); };
  const auto first_ahead = std::ranges::partition_point(away.blocks, is_needed);
  Fetches fetches;
  if (!away.blocks.empty()) {
    fetches = TRY(fetch({node_,
                         content_.data_bytes,
                         away.version.joint_at,
                         {away.blocks.begin(), first_ahead},
                         {first_ahead, away.blocks.end()}}));
  }
  std::vector<Extent> filled;
  for (const std::shared_ptr<Fetch>& one : fetches) {
    const Extent block = away.version.has_joint_in(one->wanted.block)
                             ? away.version.before_joint()
                             : extent_of_block(one->wanted.block.index);
    const std::optional<Extent> part = first_within({&block, 1}, range.offset, range.end());
    if (!part) continue;
    one->copy_out(part->offset, out.subspan(part->offset - offset, part->length));
    filled.push_back(*part);
  }
  pattern.end = range.end();
  return without({&range, 1}, filled);
}

Result<> BlockMover::give_blob() {
  if (!content_.delivered) return {};
  const Id blob = parts_.ledger.ids().next();
  Fd data = TRY(parts_.blobs.create(blob));
  const auto record = [&]() -> Result<> {
    if (::ftruncate(data.get(), static_cast<off_t>(content_.data_bytes)) != 0)
      return fail_errno("cannot make a file in the spool");
    return parts_.ledger.transact([&](Transaction& tx) {
      const Id version = tx.nodes.get(node_).shown();
      Versions::set_blob(tx, version, blob, 0);
      Versions::mark_away(tx, version, content_.delivered->blocks, kDeliveredFile);
      refresh(tx);
    });
  };
  if (Result<> recorded = record(); !recorded) {
    parts_.blobs.unlink(blob);
    return recorded;
  }
  content_.data = std::make_shared<const Fd>(std::move(data));
  content_.delivered.reset();
  return {};
}

Result<> BlockMover::bring_all_home(Wait wait) {
  TRY(give_blob());
  Away away = TRY(away_in(kWholeFile));
  std::erase_if(away.blocks, [](const AwayBlock& one) { return one.holder != kDeliveredFile; });
  file_.is_coming_home = true;
  Result<> done =
      parts_.space.check_could_fit(std::min(away.blocks.size() * kBlockBytes, content_.data_bytes));
  for (std::span<const AwayBlock> rest = away.blocks; done && !rest.empty();) {
    const size_t count = std::min(rest.size(), kBlocksAtOnce);
    const Result<Fetches> fetches =
        fetch({node_, content_.data_bytes, away.version.joint_at, rest.first(count), {}, wait});
    done = fetches ? bring_home(away.version, *fetches) : fail(fetches.error());
    rest = rest.subspan(count);
  }
  file_.is_coming_home = must_wait(done);
  return done;
}

Result<> BlockMover::bring_home(const Version& version, const Fetches& fetches) {
  for (const std::shared_ptr<Fetch>& one : fetches) {
    if (version.has_joint_in(one->wanted.block)) {
      TRY(fill_joint(version.id));
      continue;
    }
    TRY(write_block(content_.data->get(), version.blob, one->wanted.block.index * kBlockBytes,
                    trim_zeros(*one->bytes)));
    crash_point("spool.block_returned");
    TRY(mark_local(version, extent_of_block(one->wanted.block.index)));
  }
  return {};
}

Result<> BlockMover::write_block(int fd, Id blob, uint64_t offset, Bytes bytes) {
  const Extent pages{offset, round_up(bytes.size(), kPageBytes)};
  const uint64_t before = Blobs::measure(fd, pages);
  const uint64_t reserved = pages.length - std::min(pages.length, before);
  TRY(room_.take(reserved));
  call_.step_aside();
  Result<> written = write_at(fd, bytes, offset);
  parts_.space.note_growth(content_, blob, reserved,
                           static_cast<int64_t>(Blobs::measure(fd, pages) - before));
  if (written) filled_pages_.push_back(pages);
  return written;
}

Result<> BlockMover::mark_local(const Version& version, Extent range) {
  if (content_.draft ? content_.draft->must_be_durable : version.synced && !version.is_delivered())
    TRY(parts_.blobs.sync(content_.data->get()));
  return parts_.ledger.transact([&](Transaction& tx) {
    Versions::mark_local(tx, version.id, range);
    refresh(tx);
  });
}

/// Those that a change covers in part, and cannot do without.
Result<BlockMover::Away> BlockMover::away_at_edges_of(Extent range) {
  Away away = TRY(away_in(range));
  std::erase_if(away.blocks, [&](const AwayBlock& one) {
    const Extent block = extent_of_block(one.block.index);
    const bool is_covered =
        range.offset <= block.offset && range.end() >= std::min(block.end(), content_.data_bytes);
    return is_covered || (away.version.has_joint_in(one.block) && range.offset >= away.version.joint_at);
  });
  return away;
}

Result<> BlockMover::prepare_change(Extent range, Extent pages) {
  if (range.length == 0) return {};
  const auto [version, edges] = TRY(away_at_edges_of(range));
  if (edges.empty()) return {};
  const bool can_be_joined = range.offset >= content_.data_bytes && version.joint_at == 0;
  const Wait wait = can_be_joined ? Wait::briefly : Wait::until_stall_timeout;
  const Result<Fetches> fetches = fetch({node_, content_.data_bytes, version.joint_at, edges, {}, wait});
  if (!fetches && fetches.error().code != ETIMEDOUT) return fail(fetches.error());
  if (!content_.draft) return {};
  std::vector<Extent> all_pages = {pages};
  for (const AwayBlock& edge : edges)
    all_pages.push_back(extent_of_block(edge.block.index, round_up(content_.data_bytes, kPageBytes)));
  TRY(room_.gather(total_length(united(std::move(all_pages)))));
  return fetches ? bring_home(version, *fetches) : make_joint(version);
}

Result<uint64_t> BlockMover::reserve(Extent pages) {
  const uint64_t bytes = total_length(without({&pages, 1}, united(filled_pages_)));
  TRY(room_.take(bytes));
  return bytes;
}

Result<> BlockMover::make_joint(const Version& version) {
  const uint64_t start = round_down(content_.data_bytes, kBlockBytes);
  const Extent before{start, content_.data_bytes - start};
  // These take the room now. A spool that was full of appends could otherwise deliver none of them.
  TRY(write_block(content_.data->get(), version.blob, start, std::vector<std::byte>(before.length)));
  TRY(parts_.ledger.transact([&](Transaction& tx) { Versions::set_joint(tx, version.id, before.end()); }));
  content_.draft->hasher.zero(before);
  return {};
}

Result<> BlockMover::finish_change(Extent range) {
  Away away = TRY(away_in(range));
  if (!away.blocks.empty() && away.version.has_joint_in(away.blocks.front().block) &&
      range.offset >= away.version.joint_at)
    away.blocks.erase(away.blocks.begin());
  if (away.blocks.empty()) return {};
  const uint64_t start = away.blocks.front().block.index * kBlockBytes;
  return mark_local(away.version, {start, range.end() - start});
}

Result<> BlockMover::fill_joint(Id version_id) {
  Away away;
  TRY(parts_.ledger.transact([&](Transaction& tx) {
    away.version = tx.versions.find(version_id).value_or(Version());
    away.blocks = Versions::away_of(tx, away.version, away.version.before_joint());
  }));
  if (away.blocks.empty()) return {};
  const Version& version = away.version;
  const std::shared_ptr<Fetch> before =
      TRY(fetch({node_, version.joint_at, version.joint_at, away.blocks})).front();
  const Fd data = TRY(parts_.blobs.open(version.blob, O_RDWR));

  std::vector<Version> sharers =
      TRY(parts_.ledger.transact([&](Transaction& tx) { return tx.versions.with_blob(version.blob); }));
  std::erase_if(sharers, [&](const Version& other) { return other.joint_at != version.joint_at; });
  std::map<Id, Checksum> filled;
  for (const Version& other : sharers) {
    if (!other.digest) continue;
    Checksum content =
        TRY(parts_.ledger.transact([&](Transaction& tx) { return tx.versions.checksum_of(other); }));
    filled[other.id] = TRY(filled_checksum(data.get(), other, std::move(content), *before->bytes));
  }
  const bool has_draft =
      content_.draft && std::ranges::count(sharers, content_.draft->version, &Version::id) > 0;
  if (has_draft) {
    TRY(content_.draft->hasher.finish(data.get()));
    TRY(content_.draft->hasher.check_before_change(data.get(), version.before_joint()));
  }

  const auto record = [&]() -> Result<> {
    const Extent range = version.before_joint();
    TRY(write_block(data.get(), version.blob, range.offset,
                    Bytes(*before->bytes).first(std::min(before->bytes->size(), range.length))));
    TRY(parts_.blobs.sync(data.get()));
    crash_point("spool.joint_filled");
    return parts_.ledger.transact([&](Transaction& tx) {
      for (const Version& other : sharers) {
        if (!tx.versions.has(other.id)) continue;
        Versions::mark_local(tx, other.id, version.before_joint());
        if (other.digest) Versions::correct_checksum(tx, other.id, filled.at(other.id));
      }
      refresh(tx);
    });
  };
  if (Result<> recorded = record(); !recorded) {
    std::ignore = Loader::empty_joint(data.get(), version);  // If not, the next check fails.
    return recorded;
  }
  if (has_draft) content_.draft->hasher.make_stale(version.before_joint());
  return {};
}

}  // namespace penstock::spool
