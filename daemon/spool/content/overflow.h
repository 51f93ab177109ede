#pragma once

#include <span>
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

  /// Which blocks may go, in ascending order of need. A program is likely to come back to the later ones.
  enum class Choice { inner, first_too, last_too, awaited_too };

  template <class Work>
  Result<> with_content(Id node, const Work& work);

  Result<> take_news(Id version_id, Departures& departures);
  Result<> complete(const LockedContent& locked, const Departure& departure);
  Result<uint64_t> punch(FileContent& content, Id blob, int fd, std::span<const Extent> ranges);
  Result<> give_up_copies();
  Result<bool> choose_blocks(Departures& departures);
  Result<std::vector<Version>> candidates();
  Result<uint64_t> free_from(const LockedContent& locked, Id version_id, Choice choice,
                             Departures& departures);
  Result<uint64_t> cut_tail(FileContent& content, const Version& version);
  Result<uint64_t> punch_zeros(FileContent& content, const Version& version, const Checksum& checksum);
  Result<size_t> send_out(const LockedContent& locked, const Version& version, std::vector<Block> blocks,
                          Departures& departures);
  Result<Checksum> checksum_of(FileContent& content, const Version& version);

  const Parts parts_;
  ChoreCall call_;
};

}  // namespace penstock::spool
