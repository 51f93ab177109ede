#pragma once

#include "spool/admin/reporter.h"

namespace penstock::spool {

/// In a transaction. Its cost grows with the trouble in the spool, not with the backlog.
Summary summarize(Core& core, Reporter& reporter);

}  // namespace penstock::spool
