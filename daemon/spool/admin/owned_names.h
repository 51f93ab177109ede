#pragma once

#include <functional>
#include <string>

#include "spool/admin/rights.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

struct OwnedName {
  Name name;  ///< As it was listed.
  std::string path;
  bool is_directory = false;
};

/// Visits the caller's names at and below `path`, in order of their components and each directory after its
/// content, until `visit` returns false. That is called without the spool's lock.
Result<> each_owned_name(Ledger& ledger, const Rights& rights, const std::string& path,
                         const std::function<Result<bool>(const OwnedName&)>& visit) EXCLUDES(spool_lock);

}  // namespace penstock::spool
