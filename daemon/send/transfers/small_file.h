#pragma once

#include <cstdint>
#include <memory>

#include "base/units.h"
#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"

namespace penstock::send {

/// The largest file that travels inside its request. The receiver writes such files from the threads that
/// create them; larger ones gain more from streaming than they lose to its two extra steps.
constexpr uint64_t kMaxSmallFileBytes = 256 * kKiB;

/// For a `file` of at most kMaxSmallFileBytes. It hands over to an upload if the file has holes, is larger
/// than a message, or arrives damaged.
std::shared_ptr<OperationTransfer> make_small_file(TransferContext& context, spool::Operation operation);

}  // namespace penstock::send
