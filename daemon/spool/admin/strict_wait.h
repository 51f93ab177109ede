#pragma once

#include <memory>
#include <string>
#include <vector>

#include "spool/admin/delivery_wait.h"
#include "spool/admin/jobs.h"
#include "spool/admin/name_claims.h"
#include "spool/api/admin.h"

namespace penstock::spool {

/// See Admin::wait_strictly().
Result<std::unique_ptr<Wait>> begin_strict_wait(const DeliveryWait::Parts& wait_parts,
                                                const ClientJobs::Parts& job_parts, NameClaims& claims,
                                                const Caller& caller, const std::vector<std::string>& paths);

}  // namespace penstock::spool
