#pragma once

#include "send/job.h"

namespace penstock::send {

/// For a `fetch`. It finishes only when none of its writes is in flight, so the spool gets the file back
/// idle.
std::shared_ptr<OperationJob> make_download(Desk& desk, spool::Operation operation);

}  // namespace penstock::send
