#pragma once

#include "spool/ledger/rows.h"

namespace penstock::spool {

/// The claim that a step leaves on its path if it goes without having been confirmed.
Claim claim_left_by(const Step& step);

/// In a transaction, for a step that goes without having been confirmed. Whatever was planned to remove the
/// name that it would have brought may now meet somebody else's file there, so that claim becomes doubtful.
void doubt_claim_behind(Rows& rows, const Step& step);

}  // namespace penstock::spool
