#pragma once

#include <optional>
#include <string>

#include "base/fd.h"

namespace penstock::spool {

/// Repeats the ledger's count of changes in a file that is never synced and lies on another file system.
/// If after a crash the witness is ahead of the ledger, the spool's disk has lost what it had accepted.
class Witness {
 public:
  /// Works, without remembering anything, if the file cannot be made.
  Witness(const std::string& directory, const std::string& spool_id);

  std::optional<uint64_t> recall() const;
  void record(uint64_t changes) const;
  void remove() const;

 private:
  std::string path_;
  Fd file_;
};

}  // namespace penstock::spool
