#pragma once

#include "spool/core.h"

namespace penstock::spool {

/// Opens the data of the version that the mount shows for `file`, whose content lock the caller holds.
///
/// A delivered file is fetched back whole and checked against its receipt before a byte of it is served:
/// ESTALE if the destination has something else, EIO if it does not answer. A version that an earlier run
/// sealed is checked too, since a power cut may have left zeros in it.
Result<> load_content(Core& core, Call& call, OpenFile& file);

}  // namespace penstock::spool
