#pragma once

// What the destination may have from this spool that no receipt speaks of, so that it is not taken for
// somebody else's. These functions are its only writers.
//
//   echo 1 > f; penstock wait; rm f    # without allow_delete the destination keeps f
//   echo 2 >> f                        # and this replaces it

#include <string>
#include <vector>

#include "base/precondition.h"
#include "spool/ledger/transaction.h"
#include "spool/names/tree.h"

namespace penstock::spool {

/// The node is leaving `path`, where any of its contents may be once the steps up to `as_of` have run.
void note_departure(Transaction& tx, const Node& node, const std::string& path, Id as_of);

/// A delivered version is about to get another time. Until that arrives the old one spares the receiver
/// reading the file to recognise it.
void note_retiming(Transaction& tx, Tree& tree, const Version& version);

/// The step was not confirmed, but may have brought its content.
void note_unconfirmed(Transaction& tx, const Step& step);

/// The step is done. `removals_take_effect` is the export's allow_delete.
void note_confirmed(Transaction& tx, const Step& step, bool removals_take_effect);

/// Whether this spool has removed a directory at `path`, and the export has kept it.
bool is_kept_directory(Transaction& tx, const std::string& path);

/// The same once the steps before `before` have run.
bool will_be_kept(Transaction& tx, const std::string& path, Id before);

/// What is at `path` stays there, and no longer counts as removed.
void note_kept(Transaction& tx, const std::string& path);

/// All that this spool may have put at the step's path, the latest first.
std::vector<SentContent> own_contents_at(Transaction& tx, const Step& step);

}  // namespace penstock::spool
