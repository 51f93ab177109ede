#include "spool/store/versions.h"

#include "spool/store/blobs.h"

namespace penstock::spool {

template <class Change>
void Versions::amend(Transaction& tx, Id id, const Change& change) {
  Version version = tx.versions.get(id);
  change(version);
  tx.versions.update(version, {});
}

void Versions::hold(Transaction& tx, Id id, const std::string& cause) {
  amend(tx, id, [&](Version& version) { version.cause = cause; });
}

void Versions::reopen(Transaction& tx, Id id) {
  amend(tx, id, [](Version& version) { version.digest.reset(); });
}

void Versions::set_size(Transaction& tx, Id id, uint64_t size_bytes) {
  amend(tx, id, [&](Version& version) { version.size_bytes = size_bytes; });
}

void Versions::find_in_pack(Transaction& tx, Id id, const PackSlot& slot, uint64_t size_bytes) {
  amend(tx, id, [&](Version& version) {
    version.slot = slot;
    version.size_bytes = size_bytes;
    version.blob_bytes = round_up(size_bytes, kPageBytes);
  });
}

void Versions::close(Transaction& tx, Id id, const Closing& closing) {
  amend(tx, id, [&](Version& version) {
    if (version.status != VersionStatus::lost) {
      version.status = closing.doubt.empty() ? VersionStatus::sealed : VersionStatus::draft;
      version.cause = closing.doubt;
    }
    version.size_bytes = closing.size_bytes;
    version.blob_bytes = closing.blob_bytes;
    version.slot = closing.slot;
    version.digest = closing.checksum ? std::optional(closing.checksum->digest()) : std::nullopt;
    version.mtime_ns = closing.mtime_ns;
    version.synced = closing.synced;
    version.reach = closing.reach;
  });
  if (closing.checksum) tx.versions.set_blocks(id, *closing.checksum, {});
}

void Versions::mark_synced(Transaction& tx, Id id) {
  amend(tx, id, [](Version& version) { version.synced = true; });
}

void Versions::renew_unread(Transaction& tx, Id id, const Digest& digest) {
  if (tx.versions.get(id).is_unread()) amend(tx, id, [&](Version& version) { version.digest = digest; });
}

void Versions::set_time(Transaction& tx, Id id, int64_t mtime_ns) {
  amend(tx, id, [&](Version& version) { version.mtime_ns = mtime_ns; });
}

void Versions::set_reach(Transaction& tx, Id id, const Reach& reach) {
  amend(tx, id, [&](Version& version) { version.reach = reach; });
}

void Versions::record_receipt(Transaction& tx, Id id) {
  amend(tx, id, [&](Version& version) {
    version.delivered_ns = tx.now_ns();
    if (version.status != VersionStatus::lost) return;
    // The damage came after the last read.
    version.status = VersionStatus::sealed;
    version.cause.clear();
  });
}

void Versions::complete_put(Transaction& tx, Id id, const Checksum& checksum) {
  amend(tx, id, [&](Version& version) {
    version.status = VersionStatus::sealed;
    version.digest = checksum.digest();
    version.blob_bytes = Blobs::most_bytes_for(checksum);
    version.delivered_ns = tx.now_ns();
  });
  tx.versions.set_blocks(id, checksum, {});
}

void Versions::add_sums(Transaction& tx, Id id, const Sums& sums) {
  if (sums.empty() || !tx.versions.has(id)) return;
  amend(tx, id, [&](Version& version) {
    Sums all = version.sums();
    all.merge(sums);
    version.encoded_sums = all.encode();
  });
}

void Versions::declare_lost(Transaction& tx, Id id, const std::string& cause) {
  amend(tx, id, [&](Version& version) {
    version.status = VersionStatus::lost;
    version.cause = cause;
  });
}

void Versions::set_blob(Transaction& tx, Id id, Id blob, std::optional<uint64_t> blob_bytes) {
  amend(tx, id, [&](Version& version) {
    if (blob == 0 && version.is_partial) {
      tx.away.remove(id, kWholeFile, {});
      version.is_partial = false;
      version.joint_at = 0;
      version.blob_bytes = Blobs::most_bytes_for(tx.versions.checksum_of(version));
    }
    version.blob = blob;
    version.slot = {};
    version.blob_bytes = blob_bytes.value_or(version.blob_bytes);
  });
}

void Versions::set_blob_bytes(Transaction& tx, Id blob, uint64_t bytes) {
  for (Version& version : tx.versions.with_blob(blob)) {
    version.blob_bytes = bytes;
    tx.versions.update(version, {});
  }
}

void Versions::erase(Transaction& tx, Id id) {
  if (tx.versions.get(id).is_partial) tx.away.remove(id, kWholeFile, {});
  tx.versions.erase(id, {});
}

void Versions::mark_away(Transaction& tx, Id id, std::span<const Block> blocks, Id holder) {
  if (blocks.empty()) return;
  amend(tx, id, [](Version& version) { version.is_partial = true; });
  tx.away.add(id, blocks, holder, {});
}

void Versions::mark_local(Transaction& tx, Id id, Extent range) {
  tx.away.remove(id, range, {});
  amend(tx, id, [&](Version& version) {
    if (version.joint_at != 0 && tx.away.of(id, version.before_joint()).empty()) version.joint_at = 0;
  });
}

void Versions::inherit_away(Transaction& tx, Id id, const Version& origin) {
  if (!origin.is_partial) return;
  tx.away.copy(origin.id, id, {});
  amend(tx, id, [&](Version& version) {
    version.is_partial = true;
    version.joint_at = origin.joint_at;
  });
}

void Versions::set_joint(Transaction& tx, Id id, uint64_t offset) {
  amend(tx, id, [&](Version& version) { version.joint_at = offset; });
}

void Versions::correct_checksum(Transaction& tx, Id id, const Checksum& checksum) {
  amend(tx, id, [&](Version& version) { version.digest = checksum.digest(); });
  tx.versions.set_blocks(id, checksum, {});
}

std::vector<AwayBlock> Versions::away_of(Transaction& tx, const Version& version, Extent range) {
  return version.is_partial ? tx.away.of(version.id, range) : std::vector<AwayBlock>();
}

bool Versions::rests_on_delivered(Transaction& tx, const Node& node) {
  const auto rests = [&](Id id) {
    const std::optional<Version> version = tx.versions.find(id);
    if (!version || (version->is_delivered() && id != node.shown())) return false;
    if (version->is_partial) return tx.away.has_holder(id, kDeliveredFile);
    return version->is_delivered() && version->blob == 0 && version->size_bytes > 0;
  };
  return rests(node.draft) || rests(node.sealed);
}

}  // namespace penstock::spool
