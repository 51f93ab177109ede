#pragma once

#include <memory>

#include "spool/api/call.h"
#include "spool/content/open_files.h"
#include "spool/ledger/ledger.h"
#include "spool/names/tree.h"
#include "spool/queue/disposal.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"

namespace penstock::spool {

/// Opens what the spool has of the version that the mount shows for a file. It needs no peer.
///
/// A version that an earlier run sealed is checked first, since a power cut may have left zeros in it.
class Loader {
 public:
  Loader(Ledger& ledger, Tree& tree, Blobs& blobs, Packs& packs, Disposal& disposal)
      : ledger_(ledger), blobs_(blobs), packs_(packs), tree_(tree), disposal_(disposal) {}

  Result<> load(Call& call, const LockedContent& locked) EXCLUDES(spool_lock);

  /// Reads the blob `fd` of a version, and takes the ledger's word for the blocks that are away.
  Result<Checksum> checksum_of(int fd, Id version, uint64_t size_bytes) EXCLUDES(spool_lock);

  /// Puts the zeros back that a version's digests count on, in case its joint has been filled in part.
  static Result<> empty_joint(int fd, const Version& version);

 private:
  Result<Fd> open_blob(const Version& version);
  Result<Fd> open_checked(Call& call, const Version& version);

  Ledger& ledger_;
  Blobs& blobs_;
  Packs& packs_;
  Tree& tree_;
  Disposal& disposal_;
};

}  // namespace penstock::spool
