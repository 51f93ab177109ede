#pragma once

#include <optional>
#include <string>

#include "spool/ledger/ledger.h"
#include "spool/ledger/ledger_file.h"

namespace penstock::spool {

/// Keeps a spool to the destination for which its receipts hold, as in Options::destination. Thread-safe.
class Destination {
 public:
  Destination(const std::string& directory, LedgerFile& file, Ledger& ledger)
      : directory_(directory), file_(file), ledger_(ledger) {}

  /// Each fails if the spool in `directory` has receipts from another destination than `wanted`.
  static Result<> check_closed(const std::string& directory, const std::string& wanted);
  Result<> check(Transaction& tx, const std::string& wanted) REQUIRES(spool_lock);
  Result<> check(const std::string& wanted) EXCLUDES(spool_lock);
  /// The same, and otherwise it records `wanted`.
  Result<> change(const std::string& wanted) EXCLUDES(spool_lock);

 private:
  const std::string& directory_;
  LedgerFile& file_;
  Ledger& ledger_;
};

}  // namespace penstock::spool
