#pragma once

#include "spool/admin.h"
#include "spool/core.h"

namespace penstock::spool {

std::unique_ptr<Jobs> make_jobs(Core& core, const Caller& caller);

}  // namespace penstock::spool
