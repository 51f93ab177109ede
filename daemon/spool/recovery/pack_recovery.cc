#include "spool/recovery/pack_recovery.h"

#include <sys/stat.h>

#include <map>
#include <vector>

#include "spool/api/options.h"
#include "spool/store/versions.h"

namespace penstock::spool {

Result<> find_packed_drafts(Ledger& ledger, const Blobs& blobs, const Packs& packs) {
  std::map<Id, Id> sought;  // Versions, by blob.
  for (const Version& version :
       TRY(ledger.transact([](Transaction& tx) { return tx.versions.local_drafts_and_copies(); }))) {
    if (version.status != VersionStatus::draft || version.digest || version.slot) continue;
    // A file that is still empty was about to take the blob out of its pack.
    struct stat own{};
    const bool has_file = ::fstatat(blobs.directory(), Blobs::name_of(version.blob).c_str(), &own, 0) == 0;
    if (has_file ? own.st_size == 0 : errno == ENOENT) sought.emplace(version.blob, version.id);
  }
  if (sought.empty()) return {};

  std::vector<Packs::Record> found;
  Result<> read;
  TRY(packs.each_on_disk([&](Id pack) {
    const Result<Packs::Index> index = packs.read_index(pack);
    if (!index) read = fail(index.error());
    for (const Packs::Record& record : index.value_or(Packs::Index()).records) {
      if (sought.contains(record.blob)) found.push_back(record);
    }
    return read.has_value();
  }));
  TRY(read);
  for (const Packs::Record& record : found) blobs.unlink(record.blob);
  return ledger.transact([&](Transaction& tx) {
    for (const Packs::Record& record : found)
      Versions::find_in_pack(tx, sought.at(record.blob), record.slot, record.size_bytes);
  });
}

Result<> repair_pack_indexes(Ledger& ledger, const Packs& packs) {
  for (Id after = 0;;) {
    const std::vector<Version> page = TRY(
        ledger.transact([&](Transaction& tx) { return tx.versions.packed(after, Ledger::kRowsPerSlice); }));
    if (page.empty()) return {};
    after = page.back().blob;
    for (const Version& version : page) {
      // Without its pack it will be found lost.
      const Result<> listed = packs.relist({version.blob, version.slot, version.size_bytes});
      if (!listed && listed.error().code != ENOENT) return listed;
    }
  }
}

}  // namespace penstock::spool
