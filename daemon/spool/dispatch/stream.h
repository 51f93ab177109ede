#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "spool/api/outbox.h"
#include "spool/ledger/away_rows.h"

namespace penstock::spool {

/// How far each finished block of one version has got on its way ahead of the version. Not thread-safe.
///
///   offered -> in a batch -> in the temporary -> in a batch again, only to be confirmed -> confirmed
///
/// A batch into a kept file confirms its blocks itself. A block that changes is forgotten wherever it is, so
/// no answer about its older bytes counts.
class Stream {
 public:
  using Blocks = std::map<uint64_t, Digest>;

  struct Batch {
    Blocks to_send;
    Blocks sent_before;
    std::optional<Id> kept_file;
    std::shared_ptr<Progress> progress;
  };
  using Batches = std::list<Batch>;

  void offer(std::span<const Block> blocks);
  /// Offers these, and forgets all others that wait for a batch.
  void restrict_to(std::span<const Block> blocks);
  void withdraw(Extent changed);

  /// How many blocks wait for a batch of this kind.
  size_t waiting(bool to_kept_file) const {
    return offered_.size() + (to_kept_file ? in_temporary_.size() : 0);
  }
  Batches::iterator start_batch(size_t most_blocks, std::optional<Id> kept_file);
  const Batches& batches() const { return batches_; }
  /// `held` is what the kept file has. Returns whether all that was sent has arrived as it should.
  bool finish_batch(Batches::iterator batch, const Checksum& held);
  /// Its blocks wait again. Returns whether any was left.
  bool fail_batch(Batches::iterator batch);
  /// The temporary is given up.
  void forget_temporary() { offered_.merge(in_temporary_); }

  bool has_confirmed() const { return !confirmed_.empty(); }
  /// Ascending, by kept file.
  std::map<Id, std::vector<Block>> take_confirmed();

 private:
  Blocks offered_;
  Blocks in_temporary_;
  Batches batches_;
  std::map<uint64_t, AwayBlock> confirmed_;
};

}  // namespace penstock::spool
