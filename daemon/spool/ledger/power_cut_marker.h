#pragma once

#include <optional>

#include "base/fd.h"
#include "spool/api/options.h"
#include "spool/ledger/records.h"

namespace penstock::spool {

/// Repeats the ledger's count of changes in a file that is never synced and lies on another file system. It
/// lasts until the machine stops. If it is ahead of the ledger at a start, the ledger has lost what it had
/// accepted; if it is missing, nothing vouches for the ledger.
class PowerCutMarker {
 public:
  /// One that remembers nothing. So does the other kind, if its file cannot be made.
  PowerCutMarker() = default;
  PowerCutMarker(const Options& options, const Meta& meta);

  std::optional<uint64_t> recall() const;
  void record(uint64_t changes) const;

 private:
  Fd file_;
};

}  // namespace penstock::spool
