#pragma once

#include "base/findings.h"
#include "base/result.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Answers a `compare`. What it calls `same` is durable. Blocks.
Result<Findings> compare(const ExportBinding& binding, const wire::Request& request);

}  // namespace penstock::receive
