#pragma once

#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "spool/api/file_system.h"
#include "spool/view/lookups.h"

namespace penstock::spool {

/// A directory of the destination with the ledger's names on top, a page at a time:
///
///   1. the names that are not settled, of which it keeps a hash;
///   2. the destination's, without those and what steps will take away;
///   3. directories that the destination has lost, and that have undelivered files.
///
/// So a name that is delivered meanwhile appears once. It fails rather than leave anything out.
class DestinationListing final : public Listing, private Ledger::Observer {
 public:
  enum class Purpose {
    reading,
    /// Without allow_delete, what this mount has removed is still there. That does not keep `rm -r` from its
    /// end.
    removing,
  };

  DestinationListing(const Lookups::Parts& parts, Id directory, Purpose purpose = Purpose::reading)
      : parts_(parts), directory_(directory), purpose_(purpose) {}
  ~DestinationListing() override { stop_asking(); }

  /// Fails with EIO if the peer is down, and with EACCES if its export cannot be browsed.
  Result<std::vector<DirectoryEntry>> read(Call& call, Id position, size_t most) override;

 private:
  enum class Phase { dots, unsettled, destination, lost_directories, ended };

  struct Progress {
    Phase phase = Phase::dots;
    Id position = 0;                     ///< Of the latest entry.
    std::deque<DirectoryEntry> entries;  ///< The last of those that have been found.
    Id name = 0;
    uint64_t cursor = 0;
    std::vector<size_t> listed;       ///< Sorted from the second phase on.
    std::set<Id> unseen_directories;  ///< Their names.
    bool has_been_read = false;
  };

  void on_commit(const Changes& changes) override REQUIRES(spool_lock);
  void add(std::string name, uint64_t inode, uint32_t mode);
  Result<> add_dots(Transaction& tx) REQUIRES(spool_lock);
  void add_unsettled(Transaction& tx) REQUIRES(spool_lock);
  Result<> add_page(Call& call) EXCLUDES(spool_lock);
  Result<> ask(Call& call) EXCLUDES(spool_lock);
  Result<> take(Transaction& tx, const Result<Outcome>& answer) REQUIRES(spool_lock);
  void add_sighting(Transaction& tx, const Route& route, const Sighting& seen) REQUIRES(spool_lock);
  void add_lost_directory(Transaction& tx) REQUIRES(spool_lock);
  void stop_asking() EXCLUDES(spool_lock);

  const Lookups::Parts parts_;
  const Id directory_;
  const Purpose purpose_;
  Progress progress_;
  std::unique_ptr<Inquiry> inquiry_;
  // While a page is out: the path that it is of, and the names that have left that since.
  std::string path_;
  bool was_settled_ = false;
  std::set<std::string, std::less<>> departed_ GUARDED_BY(spool_lock);
};

}  // namespace penstock::spool
