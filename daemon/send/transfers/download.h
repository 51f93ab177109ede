#pragma once

#include <memory>

#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"

namespace penstock::send {

/// For a `fetch`. It finishes only when none of its writes is in flight, so the spool gets the file back
/// idle.
std::shared_ptr<OperationTransfer> make_download(TransferContext& context, spool::Operation operation);

}  // namespace penstock::send
