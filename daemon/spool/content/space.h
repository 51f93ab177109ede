#pragma once

#include "spool/core.h"

namespace penstock::spool {

/// Reserves room in the spool for a request. If there is none it waits, but only while delivery could free
/// some and keeps advancing; otherwise it fails with ENOSPC. Takes the spool's lock. See Core::await() for
/// the other ways in which the wait ends.
///
/// While it waits it asks `still_needed`, in a transaction; if that says no, it fails with ECANCELED.
Result<> reserve_space(Core& core, Call& call, uint64_t bytes,
                       const std::function<bool()>& still_needed = {});

/// Corrects a reservation by what was really taken. Takes the spool's lock.
void settle_space(Core& core, uint64_t reserved_bytes, uint64_t taken_bytes);

}  // namespace penstock::spool
