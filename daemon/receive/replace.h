#pragma once

// What an export lets a new name replace. These calls block, and sync nothing.

#include "receive/visit.h"

namespace penstock::receive {

/// Whether `entry` is a regular file with the size and the digest of `request`.
Result<bool> has_content(const Visit& visit, const Entry& entry, const wire::Request& request);

/// The target of a symbolic link; nothing for anything else.
std::optional<std::string> read_link(const Entry& entry);

/// Removes a directory, with any leftover temporaries. Returns false if other things in it keep it alive.
Result<bool> remove_directory(const Visit& visit, const Entry& entry);

/// Renames `from` to `to` in one step. What is there already gives way only if the export allows it.
Result<> move_into_place(const Visit& visit, const wire::Request& request, const Entry& from,
                         const Entry& to);

/// The refusals of move_into_place(), for those who can foresee them.
Failure would_overwrite();
Failure other_type_in_the_way(const struct stat& there);

}  // namespace penstock::receive
