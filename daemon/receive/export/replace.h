#pragma once

// What an export lets a new name replace. These calls block, and sync nothing.

#include <sys/stat.h>

#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_binding.h"
#include "receive/export/occupant.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Removes a file or a symbolic link, if the request's precondition allows it.
Result<> remove_name(const ExportAccess& access, const wire::Request& request, const Entry& entry);

/// Removes a directory, with any leftover temporaries. Returns false if other things in it keep it alive.
Result<bool> remove_directory(const ExportAccess& access, const Entry& entry);

/// Whether the request takes the place of any file, without a look at its content.
bool replaces_unread(const ExportBinding& binding, const wire::Request& request);

/// Fails unless the export and the precondition let `from` take the place of `there`, which is at `to`.
Result<> check_replaceable(const ExportAccess& access, const wire::Request& request, const Entry& from,
                           const Entry& to, Occupant& there);

/// Renames `from` to `to` in one step. What is there already gives way only if the export and the
/// request's precondition allow it.
Result<> move_into_place(const ExportAccess& access, const wire::Request& request, const Entry& from,
                         const Entry& to);

/// Makes `to` another link to `from`. Returns 0 or an errno value.
int link_entry(const ExportAccess& access, const wire::Request& request, const Entry& from, const Entry& to);

/// The refusals of move_into_place(), for those who can foresee them.
Failure would_overwrite();
Failure other_type_in_the_way(const struct stat& there);

}  // namespace penstock::receive
