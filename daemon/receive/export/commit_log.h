#pragma once

#include <span>

#include "base/result.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Appends a line for each request to the export's commit log, if it has one, and syncs it. Call it as the
/// daemon's own user, after the requests are durable and before they are answered: then no arrival is ever
/// missing from the log, though a replay may list one twice. Thread-safe; blocks.
Result<> log_commits(const ExportBinding& binding, std::span<const wire::Request* const> requests);

}  // namespace penstock::receive
