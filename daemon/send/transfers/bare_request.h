#pragma once

#include <memory>

#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"

namespace penstock::send {

/// For an operation that moves no content: one request and its answer.
std::shared_ptr<OperationTransfer> make_bare_request(TransferContext& context, spool::Operation operation);

}  // namespace penstock::send
