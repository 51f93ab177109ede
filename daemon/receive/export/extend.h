#pragma once

#include "base/result.h"
#include "receive/export/commit.h"
#include "receive/export/export_binding.h"
#include "receive/export/temporary.h"

namespace penstock::receive {

/// Makes a live file longer in place, so that `tail -f` can follow it, by the verified blocks in `tail`.
/// Whatever happens, the file is a prefix of the new version. Fails with ESTALE if it is none to begin with.
/// Blocks.
Result<> extend_in_place(const ExportBinding& binding, PendingCommit& file, const Temporary& tail);

}  // namespace penstock::receive
