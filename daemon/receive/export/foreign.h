#pragma once

// Keeps a request from destroying what its sender never saw: see Precondition. These calls block.

#include "base/result.h"
#include "receive/export/occupant.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Whether the request has a precondition that anything could fail.
bool spares_foreign(const wire::Request& request);

/// Fails with EEXIST unless the request's precondition lets it replace or remove `there`.
Result<> check_precondition(const wire::Request& request, Occupant& there);

/// The same before a file's content has come. What only reading could decide passes, unless `may_read`.
Result<> foresee_precondition(const wire::Request& request, Occupant& there, bool may_read);

}  // namespace penstock::receive
