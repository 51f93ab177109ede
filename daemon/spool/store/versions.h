#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/digest.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// The one writer of versions. A draft is closed, and so sealed or held. A sealed version gets its receipt,
/// and then gives up its blob until it is fetched back. The source of a put never has one.
class Versions {
 public:
  /// How a draft ends.
  struct Closing {
    uint64_t size_bytes = 0;
    uint64_t blob_bytes = 0;
    PackSlot slot;
    std::optional<Checksum> checksum;
    int64_t mtime_ns = 0;
    bool synced = false;
    std::string doubt;  ///< If there is any, it is held.
    Reach reach;
  };

  /// A draft, or the source of a put.
  static void add(Transaction& tx, const Version& version) { tx.versions.insert(version, {}); }
  static void hold(Transaction& tx, Id id, const std::string& cause);
  /// A held draft is written to again.
  static void reopen(Transaction& tx, Id id);
  /// What a draft has had, or turned out to have when the daemon had died.
  static void set_size(Transaction& tx, Id id, uint64_t size_bytes);
  static void find_in_pack(Transaction& tx, Id id, const PackSlot& slot, uint64_t size_bytes);
  static void close(Transaction& tx, Id id, const Closing& closing);

  static void mark_synced(Transaction& tx, Id id);
  /// Does nothing to a version that has a true digest.
  static void renew_unread(Transaction& tx, Id id, const Digest& digest);
  static void set_time(Transaction& tx, Id id, int64_t mtime_ns);
  static void set_reach(Transaction& tx, Id id, const Reach& reach);

  static void record_receipt(Transaction& tx, Id id);
  static void complete_put(Transaction& tx, Id id, const Checksum& checksum);
  /// Those that it has already stay.
  static void add_sums(Transaction& tx, Id id, const Sums& sums);
  static void declare_lost(Transaction& tx, Id id, const std::string& cause);

  /// Another blob, in a file of its own, or with 0 none. `blob_bytes` stays unless it is given.
  static void set_blob(Transaction& tx, Id id, Id blob, std::optional<uint64_t> blob_bytes = {});
  /// For all versions that share the blob.
  static void set_blob_bytes(Transaction& tx, Id blob, uint64_t bytes);
  static void erase(Transaction& tx, Id id);

  /// These blocks, which ascend, are to be looked for in `holder` from now on.
  static void mark_away(Transaction& tx, Id id, std::span<const Block> blocks, Id holder);
  /// The blob has the blocks that `range` touches.
  static void mark_local(Transaction& tx, Id id, Extent range);
  /// For a draft that goes on from `origin`.
  static void inherit_away(Transaction& tx, Id id, const Version& origin);
  static void set_joint(Transaction& tx, Id id, uint64_t offset);
  /// The checksum that it has once its joint is filled, or turns out to have if it was unread.
  static void correct_checksum(Transaction& tx, Id id, const Checksum& checksum);
  /// Ascending: the blocks that `range` touches and the spool has not.
  static std::vector<AwayBlock> away_of(Transaction& tx, const Version& version, Extent range = kWholeFile);
  /// Whether some of the node's content is only in the file that was last delivered for it.
  static bool rests_on_delivered(Transaction& tx, const Node& node);

 private:
  template <class Change>
  static void amend(Transaction& tx, Id id, const Change& change);
};

}  // namespace penstock::spool
