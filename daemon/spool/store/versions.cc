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
    version.status = closing.doubt.empty() ? VersionStatus::sealed : VersionStatus::draft;
    version.size_bytes = closing.size_bytes;
    version.blob_bytes = closing.blob_bytes;
    version.slot = closing.slot;
    version.digest = closing.checksum ? std::optional(closing.checksum->digest()) : std::nullopt;
    version.mtime_ns = closing.mtime_ns;
    version.synced = closing.synced;
    version.cause = closing.doubt;
    version.reach = closing.reach;
  });
  if (closing.checksum) tx.versions.set_blocks(id, *closing.checksum, {});
}

void Versions::mark_synced(Transaction& tx, Id id) {
  amend(tx, id, [](Version& version) { version.synced = true; });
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

void Versions::declare_lost(Transaction& tx, Id id, const std::string& cause) {
  amend(tx, id, [&](Version& version) {
    version.status = VersionStatus::lost;
    version.cause = cause;
  });
}

void Versions::set_blob(Transaction& tx, Id id, Id blob, std::optional<uint64_t> blob_bytes) {
  amend(tx, id, [&](Version& version) {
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

}  // namespace penstock::spool
