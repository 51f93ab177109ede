#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spool/dispatch/in_flight.h"
#include "spool/dispatch/side_operations.h"
#include "spool/dispatch/stream.h"
#include "spool/queue/planner.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Sends the finished blocks of large versions ahead, in batches, however many versions there are.
///
/// At first they go into the version's temporary, which promises nothing: the upload asks what is there. Once
/// a version is *leaving* they go into its kept file, and each batch is synced and confirmed, so that
/// Overflow can take its blocks out of the spool.
class Streams {
 public:
  /// Below this size a file is sent quickly enough after its close.
  static constexpr uint64_t kLeastBytes = 8 * kMiB;

  struct Parts {
    Ledger& ledger;
    Alarm& dispatcher_alarm;
    Tree& tree;
    Planner& planner;
    const Blobs& blobs;
    const SpaceAccount& account;
    const SenderState& sender;
    InFlight& in_flight;
    SideOperations& side;
    SumKinds sums;
  };

  explicit Streams(const Parts& parts)
      : parts_(parts), shedder_(parts.ledger.runtime().make_executor("spool-shed", 1)) {}

  /// For blocks that the version's blob has.
  void offer(Id version, std::span<const Block> blocks) REQUIRES(spool_lock);
  /// Call it before the blob changes.
  void withdraw(Id version, Extent changed) REQUIRES(spool_lock);

  /// These are to go first, in place of all that has been offered. Returns false if leaving has just been
  /// given up.
  bool let_leave(Id version, std::span<const Block> blocks) REQUIRES(spool_lock);
  bool is_leaving(Id version) const REQUIRES(spool_lock);
  /// Whether blocks of one version, or of any, are on their way out of the spool.
  bool is_moving_out(Id version) const REQUIRES(spool_lock);
  bool is_moving_out() const REQUIRES(spool_lock);

  /// What the receiver has said of a version that is leaving.
  struct News {
    std::map<Id, std::vector<Block>> confirmed;  ///< By kept file.
    std::optional<std::pair<Id, Error>> lost_kept_file;
  };
  std::vector<Id> with_news() const REQUIRES(spool_lock);
  News take_news(Id version) REQUIRES(spool_lock);

  // For the dispatcher.
  /// Starts batches after the commit. Returns whether there is work for a link.
  bool advance(Transaction& tx) REQUIRES(spool_lock);
  /// The version's upload takes over. Returns the path beside which it has a temporary, if it has one.
  std::string hand_over(Id version) REQUIRES(spool_lock);

 private:
  struct Entry {
    Stream stream;
    bool is_leaving = false;
    bool has_given_up = false;  ///< On the temporary or, if it is leaving, on the kept file.
    int failures = 0;           ///< Of batches that did not arrive as they should, in a row.
    Instant next_try;
    Instant gathered_by;  ///< Until then a few blocks wait for more.
    std::string refusal;
    std::string temporary_beside;
    User user;
    Id made_kept_file = 0;  ///< The latest that has confirmed a batch.
    std::optional<std::pair<Id, Error>> lost_kept_file;
    uint64_t shed_bytes = 0;

    size_t waiting() const { return has_given_up ? 0 : stream.waiting(is_leaving); }
    bool has_news() const { return stream.has_confirmed() || lost_kept_file; }
    bool is_moving_out() const {
      return is_leaving && (waiting() > 0 || !stream.batches().empty() || has_news());
    }
  };
  using SharedEntry = std::shared_ptr<Entry>;

  size_t batch_blocks() const;
  bool is_due(const Entry& entry) const REQUIRES(spool_lock);
  std::optional<Handoff> plan_ahead(Transaction& tx, const SharedEntry& entry, const Version& version)
      REQUIRES(spool_lock);
  std::optional<Handoff> plan_leaving(Transaction& tx, const Entry& entry, const Version& version)
      REQUIRES(spool_lock);
  void start_batch(const SharedEntry& entry, Handoff handoff) REQUIRES(spool_lock);
  void on_answer(Id version, Entry& entry, Stream::Batches::iterator batch, const Outcome& outcome)
      REQUIRES(spool_lock);
  void on_refusal(Entry& entry, std::optional<Id> kept_file, const Error& cause) REQUIRES(spool_lock);
  std::optional<Error> damage_in(Id version, Id kept_file, const Checksum& held) REQUIRES(spool_lock);
  void drop_temporary(Id version, Entry& entry) REQUIRES(spool_lock);
  void end(Id version) REQUIRES(spool_lock);
  void shed_cache(Id version, Entry& entry, uint64_t cold_bytes) REQUIRES(spool_lock);

  const Parts parts_;
  std::map<Id, SharedEntry> entries_ GUARDED_BY(spool_lock);
  /// Batches outlive their entries.
  std::multiset<Id> versions_in_batches_ GUARDED_BY(spool_lock);
  Id last_served_ GUARDED_BY(spool_lock) = 0;
  std::atomic<bool> shedding_ = false;
  const std::unique_ptr<Executor> shedder_;
};

}  // namespace penstock::spool
