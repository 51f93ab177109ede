#pragma once

#include "base/findings.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

// Shows a sender what is in an export, as far as the request's user may see it. These calls block, change
// nothing, and follow no symbolic link.

namespace penstock::receive {

/// For the actions that wire::is_browsing(). Fails with EHOSTDOWN if the export as a whole cannot be used.
Result<Findings> browse(const ExportBinding& binding, const wire::Request& request);

/// Opens the file that has the request's fingerprint. Fails with ESTALE if there is none at its path.
Result<RegularFile> open_by_fingerprint(const ExportBinding& binding, const wire::Request& request);

/// Call it after the last read. Fails with ESTALE unless the file still has the request's fingerprint.
Result<> confirm_fingerprint(int fd, const wire::Request& request);

/// As in Fingerprint. Nothing if the name is free, or cannot be examined.
std::optional<uint64_t> identity_of(const Entry& entry);

}  // namespace penstock::receive
