#pragma once

#include "spool/admin/discard_log.h"
#include "spool/api/admin.h"
#include "spool/core.h"

namespace penstock::spool {

/// See Admin::wait_strictly().
Result<std::unique_ptr<Wait>> begin_strict_wait(Core& core, const Caller& caller,
                                                const std::vector<std::string>& paths,
                                                const DiscardLog& withdrawals);

}  // namespace penstock::spool
