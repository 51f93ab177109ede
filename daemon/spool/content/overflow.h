#pragma once

#include <vector>

#include "spool/content/chores.h"
#include "spool/content/handles.h"
#include "spool/content/pressure.h"
#include "spool/dispatch/streams.h"

namespace penstock::spool {

/// Makes room in a full spool by taking out what the receiver has.
///
/// A block *leaves* in this order: the receiver confirms that it is durable in the kept file, the ledger
/// records that, the ledger is synced, and only then is the block punched out of the blob.
class Overflow final : public Chore {
 public:
  struct Parts {
    Ledger& ledger;
    Blobs& blobs;
    const SpaceAccount& account;
    Retention& retention;
    Streams& streams;
    const OpenFiles& open_files;
    Pressure& pressure;
    Space& space;
    Loader& loader;
    Handles& handles;
    BlockMover::Parts mover;
  };

  explicit Overflow(const Parts& parts) : parts_(parts) {}

  bool is_due() override REQUIRES(spool_lock);
  void run() override EXCLUDES(spool_lock);

 private:
  /// Blocks that the ledger has as away, and that their blob still has.
  struct Departure {
    Id node = 0;
    Id blob = 0;
    std::vector<Block> blocks;
  };
  using Departures = std::vector<Departure>;

  template <class Work>
  Result<> with_content(Id node, const Work& work);

  Result<> take_news(Id version_id, Departures& departures);
  Result<> punch(const LockedContent& locked, const Departure& departure);
  Result<> give_up_copies();
  Result<bool> choose_blocks(Departures& departures);
  Result<std::vector<Version>> candidates();
  Result<size_t> send_out(const LockedContent& locked, Id version_id, bool ends_too, Departures& departures);
  Result<Checksum> checksum_of(FileContent& content, const Version& version);

  const Parts parts_;
  ChoreCall call_;
};

}  // namespace penstock::spool
