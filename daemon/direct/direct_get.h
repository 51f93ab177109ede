#pragma once

#include <memory>
#include <string>

#include "base/findings.h"
#include "base/sparse.h"
#include "direct/direct_outbox.h"
#include "spool/api/admin.h"

namespace penstock::direct {

/// Has a request answered, for as long as `go_on` says yes.
Result<Findings> ask(DirectOutbox& outbox, spool::Operation question, const GoOn& go_on);
/// What has `path` at the destination. ENOENT if nothing has.
Result<Sighting> look_at(DirectOutbox& outbox, const std::string& path, const GoOn& go_on);

/// The version of a regular file that the destination has now. The receiver vouches for each range.
Result<std::unique_ptr<spool::Get>> begin_get(DirectOutbox& outbox, const std::string& path,
                                              const GoOn& go_on);

}  // namespace penstock::direct
