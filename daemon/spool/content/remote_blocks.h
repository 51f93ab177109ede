#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spool/api/call.h"
#include "spool/content/call_waiter.h"
#include "spool/dispatch/sender_state.h"
#include "spool/dispatch/side_operations.h"
#include "spool/ledger/ledger.h"
#include "spool/queue/planner.h"

namespace penstock::spool {

/// For a file that has no receipt: a fetch with its fingerprint for each place where it may be.
using Places = std::function<std::vector<Operation>(Transaction&)>;

/// One block on its way from the receiver into memory, or there. It is given up when the last owner lets go.
struct Fetch {
  ~Fetch();
  /// `offset` counts from the start of the file.
  void copy_out(uint64_t offset, MutableBytes out) const;

  Id node = 0;
  AwayBlock wanted;
  Places places;
  /// Once `result` is success these have the block's digest, and never change. Zeros follow them.
  std::shared_ptr<std::vector<std::byte>> bytes;
  std::optional<Result<>> result;

  Instant started;
  uint64_t retry = 0;  ///< From SenderState::ask_to_retry().
  bool was_read = false;
  std::shared_ptr<Progress> progress;
  std::deque<Operation> untried;  ///< One for each place where it may be.
  int rounds = 0;                 ///< Through all of those.
  /// Why a place of this round could not be looked at, as when the export is missing. The block may be there.
  std::optional<Error> obstacle;
  std::vector<Digest> wrong;  ///< Of what has come instead. Damage on the way is never the same twice.
};

using Fetches = std::vector<std::shared_ptr<Fetch>>;

/// Fetches blocks that the spool has not, checks each against its digest, and keeps the latest in a little
/// memory. So reading takes no space in the spool, and waits for nothing in the queue.
class RemoteBlocks {
 public:
  struct Parts {
    Ledger& ledger;
    Tree& tree;
    Planner& planner;
    SenderState& sender;
    InFlight& in_flight;
    SideOperations& side;
    CallWaiter& waiter;
  };

  /// What to do about a peer that is slow or out of reach.
  enum class Wait {
    until_stall_timeout,  ///< And then fail with EIO.
    briefly,              ///< And then fail with ETIMEDOUT: the caller has another way.
  };

  struct Request {
    Id node = 0;
    uint64_t size_bytes = 0;  ///< No block is asked for beyond this,
    uint64_t joint_at = 0;    ///< nor the one that has the joint beyond that.
    std::span<const AwayBlock> needed;
    std::span<const AwayBlock> ahead;  ///< Started if there is room, and not waited for.
    Wait wait = Wait::until_stall_timeout;
    Places places;  ///< With these, the digests of the blocks only tell versions apart.
  };

  explicit RemoteBlocks(const Parts& parts) : parts_(parts) {}

  /// One for each needed block. Fails with ESTALE if the delivered file no longer has one. If a kept file has
  /// not, it fails with kKeptFileLost and sets `lost_kept_file`. See CallWaiter::await() for the other ways
  /// in which the wait ends.
  Result<Fetches> get(Call& call, const Request& request, Id& lost_kept_file) EXCLUDES(spool_lock);
  /// Whether a call is waiting for a block of the node, and is likely to go on doing so.
  bool keeps_waiting(Id node) const REQUIRES(spool_lock);
  /// The file has been closed.
  void forget(Id node) REQUIRES(spool_lock);

 private:
  Result<bool> gather(Transaction& tx, Call& call, const Request& request) REQUIRES(spool_lock);
  std::shared_ptr<Fetch> find(Id node, const Block& block) REQUIRES(spool_lock);
  std::shared_ptr<std::vector<std::byte>> memory_for(size_t bytes) REQUIRES(spool_lock);
  bool make_room(bool is_needed) REQUIRES(spool_lock);
  std::shared_ptr<Fetch> start(Transaction& tx, const Request& request, const AwayBlock& block)
      REQUIRES(spool_lock);
  void list_places(Transaction& tx, Fetch& fetch);
  void try_next(const std::shared_ptr<Fetch>& fetch) REQUIRES(spool_lock);
  void on_answer(const std::shared_ptr<Fetch>& fetch, const Outcome& outcome) REQUIRES(spool_lock);
  void end(const std::shared_ptr<Fetch>& fetch, Result<> result) REQUIRES(spool_lock);

  const Parts parts_;
  std::list<std::shared_ptr<Fetch>> cache_ GUARDED_BY(spool_lock);  ///< The oldest first.
  /// That of the block which was evicted last. Fresh memory would cost as much as the fetch.
  std::shared_ptr<std::vector<std::byte>> spare_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
