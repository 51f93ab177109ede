#pragma once

#include "base/result.h"

namespace penstock {

/// Whether a name in `directory` is durable only once a file has been synced. From Lustre 2.16 on, the sync
/// of a directory sends nothing to the metadata server, and that of a file does only if it is the first, or
/// follows a change of attributes. That is read from Lustre's source: none of this has been run on Lustre.
bool names_need_file_sync(int directory);

/// Makes the name that the synced `file` has since been given durable there. The caller must own the file.
Result<> sync_name_through_file(int file);

}  // namespace penstock
