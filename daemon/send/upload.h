#pragma once

#include "send/job.h"

namespace penstock::send {

struct UploadStart {
  /// The receiver may hold some or all of the file: ask first, and send only what differs.
  bool resume = false;
  /// The file has been sent once with this digest, and did not match it on arrival.
  std::optional<Digest> mismatched;
};

/// For a `file` that travels as a stream.
std::shared_ptr<OperationJob> make_upload(Desk& desk, spool::Operation operation, const UploadStart& start);

}  // namespace penstock::send
