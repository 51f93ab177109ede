#pragma once

#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

namespace penstock::receive {

struct Performed {
  Result<> result;
  bool maybe_done = false;  ///< In spite of an error.
  bool was_there = false;   ///< As in wire::Answer, as is the next.
  Sums sums;
};

/// Carries out a request that moves no content, and returns once its effect is durable. Doing it again is
/// harmless, and syncs again. Blocks.
Performed perform(const ExportBinding& binding, const wire::Request& request);

/// Opens the file of a `fetch`. Fails with ESTALE if it is missing or has another size. Blocks.
Result<RegularFile> open_delivered(const ExportBinding& binding, const wire::Request& request);

}  // namespace penstock::receive
