#pragma once

// The rename of a directory onto one that the sender has removed and the export has kept.

#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Whether a rename of one directory onto another, which has failed with `refusal`, is to be a merge.
bool calls_for_merge(const wire::Request& request, const Error& refusal);

/// Moves all that is in the directory `from` into the directory `to`, data before links and links before
/// markers, and removes `from`. What it can foresee it refuses before it moves anything. Whenever it is cut
/// short, each entry is in one of the two, and another call goes on from there. All is durable afterwards but
/// the removal of `from`. Blocks.
Result<> merge_directory(const ExportAccess& access, const wire::Request& request, const Entry& from,
                         const Entry& to);

}  // namespace penstock::receive
