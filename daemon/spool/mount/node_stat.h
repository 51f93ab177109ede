#pragma once

#include "spool/api/call.h"
#include "spool/api/file_system.h"
#include "spool/api/options.h"
#include "spool/content/open_files.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// A file or directory that a program makes now. The kernel leaves the umask to the daemon.
Node new_node(Transaction& tx, const Call& call, uint32_t mode);

Result<NodeStat> stat_of(Transaction& tx, const Options& options, const OpenFiles& open_files, Id id)
    REQUIRES(spool_lock);

}  // namespace penstock::spool
