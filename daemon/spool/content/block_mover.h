#pragma once

#include <memory>
#include <span>
#include <vector>

#include "spool/api/call.h"
#include "spool/content/open_files.h"
#include "spool/content/remote_blocks.h"
#include "spool/content/room.h"
#include "spool/content/space.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/disposal.h"
#include "spool/store/blobs.h"

namespace penstock::spool {

/// Gets at the blocks of one file that are away, for one request, while its content is locked.
///
/// A block comes *home* in this order: fetch, write it to the blob, sync that if the version is synced, tell
/// the ledger. So whatever the ledger says after a crash is true.
class BlockMover {
 public:
  struct Parts {
    Ledger& ledger;
    Blobs& blobs;
    Disposal& disposal;
    Space& space;
    RemoteBlocks& remote;
  };

  BlockMover(const Parts& parts, Call& call, const LockedContent& locked)
      : parts_(parts), call_(call), file_(locked.file()), content_(*locked) {}

  // These need the content loaded.

  /// Puts what is away of a range into `out`, and returns the rest, which is the blob's.
  Result<std::vector<Extent>> read(uint64_t offset, MutableBytes out, ReadPattern& pattern);

  /// Gives a delivered version that has no blob an empty one, so that it can change or come home.
  Result<> give_blob();
  /// Brings home all that is only in the delivered file.
  Result<> bring_all_home(RemoteBlocks::Wait wait);

  /// Brings home the blocks that a change covers in part. An append does not wait long for the last block,
  /// but leaves a joint. While the file has no draft they are only fetched, so that a failure leaves it as it
  /// is. It brings none until there is room for the `pages` that the change will fill too.
  Result<> prepare_change(Extent range, Extent pages = {});
  /// Reserves room for those of `pages` that it has not filled itself, and returns how much that is.
  Result<uint64_t> reserve(Extent pages);
  /// The blob has the blocks that the change has covered.
  Result<> finish_change(Extent range);

  // These do not.

  /// For any version of the file, and all that share its blob.
  Result<> fill_joint(Id version_id);
  /// Declares those lost that have blocks in a kept file.
  Result<> declare_lost(Id kept_file, const Error& cause);
  /// Takes note of a change in the ledger's blocks.
  void refresh(Transaction& tx);

 private:
  struct Away {
    Version version;
    std::vector<AwayBlock> blocks;
  };

  Result<Away> away_in(Extent range);
  Result<Away> away_at_edges_of(Extent range);
  Result<Fetches> fetch(const RemoteBlocks::Request& request);
  Result<> bring_home(const Version& version, const Fetches& fetches);
  Result<> make_joint(const Version& version);
  Result<> mark_local(const Version& version, Extent range);
  Result<> write_block(int fd, Id blob, uint64_t offset, Bytes bytes);

  const Parts& parts_;
  Call& call_;
  OpenFile& file_;
  const Id node_ = file_.node;
  FileContent& content_;
  Room room_{parts_.space, call_};
  std::vector<Extent> filled_pages_;
};

}  // namespace penstock::spool
