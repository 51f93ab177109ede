#pragma once

#include <memory>
#include <optional>

#include "base/digest.h"
#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"

namespace penstock::send {

struct UploadStart {
  /// The receiver may hold some or all of the file: ask first, and send only what differs.
  bool resume = false;
  /// The file has been sent once with this digest, and did not match it on arrival.
  std::optional<Digest> mismatched;
};

/// For a `file` that travels as a stream, and for a `batch` of one that may still grow.
std::shared_ptr<OperationTransfer> make_upload(TransferContext& context, spool::Operation operation,
                                               const UploadStart& start);

}  // namespace penstock::send
