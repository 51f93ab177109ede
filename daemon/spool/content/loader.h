#pragma once

#include <memory>

#include "spool/api/call.h"
#include "spool/content/fetch.h"
#include "spool/content/open_files.h"
#include "spool/names/tree.h"
#include "spool/queue/disposal.h"
#include "spool/store/packs.h"

namespace penstock::spool {

/// Opens the data of the version that the mount shows for a file.
///
/// A delivered file is fetched back whole and checked against its receipt before a byte of it is served:
/// ESTALE if the destination has something else, EIO if it does not answer. A version that an earlier run
/// sealed is checked too, since a power cut may have left zeros in it.
class Loader {
 public:
  Loader(Tree& tree, Packs& packs, Disposal& disposal, const Fetch::Parts& fetch_parts)
      : ledger_(fetch_parts.ledger),
        blobs_(fetch_parts.blobs),
        packs_(packs),
        tree_(tree),
        disposal_(disposal),
        fetch_parts_(fetch_parts) {}

  Result<> load(Call& call, const LockedContent& locked) EXCLUDES(spool_lock);

 private:
  using Data = std::shared_ptr<const Fd>;

  Result<Fd> open_blob(const Version& version);
  Result<Data> open_local(Call& call, const Version& version);
  Result<Data> fetch_back(Call& call, FileContent& content, const Version& version);

  Ledger& ledger_;
  Blobs& blobs_;
  Packs& packs_;
  Tree& tree_;
  Disposal& disposal_;
  const Fetch::Parts fetch_parts_;
};

}  // namespace penstock::spool
