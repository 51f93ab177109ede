#pragma once

#include "base/result.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Writes and syncs a temporary of the request's size, for `penstock bench`. Blocks.
Result<> measure_export(const ExportBinding& binding, const wire::Request& request);

}  // namespace penstock::receive
