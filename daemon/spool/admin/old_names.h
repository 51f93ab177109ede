#pragma once

#include <optional>
#include <string>

#include "spool/admin/directory_check.h"
#include "spool/admin/file_commands.h"
#include "spool/admin/name_claims.h"
#include "spool/admin/rights.h"
#include "spool/names/tree_walk.h"

namespace penstock::spool {

/// One pass that forgets the names which were delivered, and last changed, at least some time ago. Use it
/// from one thread, which may have to wait for the kernel.
class OldNames {
 public:
  struct Parts {
    Ledger& ledger;
    Tree& tree;
    KernelView& kernel;
    Disposal& disposal;
    const FileCommands& commands;
    const NameClaims& claims;
  };

  enum class Reason { command, lifetime };

  struct Counts {
    uint64_t files = 0;        ///< Forgotten.
    uint64_t directories = 0;  ///< Likewise.
    uint64_t kept = 0;
  };

  OldNames(const Parts& parts, const Caller& caller, Duration age, Reason reason);

  /// It is to cover all at and below `path`.
  Result<> begin(const std::string& path) EXCLUDES(spool_lock);
  /// Does a slice, and returns whether there is more to do.
  Result<bool> advance() EXCLUDES(spool_lock);
  const Counts& counts() const { return progress_.counts; }

 private:
  struct Progress {
    std::optional<TreeWalk> walk;
    Id top = 0;  ///< The name at the path, which comes last.
    /// An old directory that the kernel knows. It is asked about that between two slices.
    std::optional<Name> doubtful;
    Counts counts;

    std::optional<Name> next(Transaction& tx);
  };

  Progress take_slice(Transaction& tx, Progress progress) REQUIRES(spool_lock);
  bool is_due(Transaction& tx, const Name& name) REQUIRES(spool_lock);
  void forget_if_done(Transaction& tx, const Name& name, Counts& counts) REQUIRES(spool_lock);

  const Parts parts_;
  const Rights rights_;
  const int64_t until_ns_;
  const Reason reason_;
  DirectoryCheck directories_;
  Progress progress_;
};

}  // namespace penstock::spool
