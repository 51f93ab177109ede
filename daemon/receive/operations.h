#pragma once

#include "receive/visit.h"

namespace penstock::receive {

struct Performed {
  Result<> result;
  bool maybe_done = false;  ///< In spite of an error.
};

/// Carries out a request that moves no content, and returns once its effect is durable. Doing it again is
/// harmless, and syncs again. Blocks.
Performed perform(const Scope& scope, const wire::Request& request);

/// Opens the file of a `fetch`. Fails with ESTALE if it is missing or has another size. Blocks.
Result<RegularFile> open_delivered(const Scope& scope, const wire::Request& request);

}  // namespace penstock::receive
