#pragma once

// A renamed directory gets its new name only with all that was closed in it. Until then its name is hidden,
// and a `reveal` stands in the queue:
//
//   mkdir new; cp a b new; mv new done    # mkdir HIDDEN; HIDDEN/a; HIDDEN/b; mv HIDDEN done
//
// One that the destination has under its old name gets a *detour*, a rename to the hidden name. That is sent
// only if something needs it before the directory is complete. Otherwise it becomes the one rename there is:
//
//   mv new done                           # new/a; new/b; mv new done

#include <optional>

#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// For a hidden name that is promised. It takes the place of any earlier one.
void enqueue_reveal(Transaction& tx, Tree& tree, const Name& name, Id ticket);
void drop_reveal(Transaction& tx, Id name);

bool is_detour(const Step& step);
/// Whether it gives a hidden directory the name that it has in the mount.
bool is_revealing_rename(const Step& step);
/// The detour to the hidden name of `reveal`, unless that has been let through.
std::optional<Step> waiting_detour_of(Transaction& tx, const Step& reveal);

/// The directory is complete: turns its `reveal` into a rename.
void reveal_directory(Transaction& tx, Tree& tree, const Step& reveal);
/// The directory has been removed, and will never be complete. If the export is going to keep it, it gets a
/// name that says so.
void abandon_directory(Transaction& tx, const Step& reveal);
/// The same when the destination has refused its revealing rename. What waits behind that follows.
void divert_to_incomplete(Transaction& tx, Step refused);
/// The same when that rename has been discarded.
void enqueue_rename_to_incomplete(Transaction& tx, const Step& discarded);

}  // namespace penstock::spool
