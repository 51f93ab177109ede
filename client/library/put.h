#pragma once

#include <vector>

#include "library/copy_plan.h"
#include "library/gateway.h"
#include "library/put_tally.h"

namespace penstock::client {

/// Carries out a put that has been planned. With a selection, there is one item.
void run_put(const Gateway& gateway, const FullPutOptions& options, const std::vector<CopyItem>& items,
             const Selection* selection, PutTally& tally);

/// The gateway for a put of any kind. Nothing at the deadline, and `result` then says why.
std::optional<Gateway> open_for_put(const std::string& socket, const std::vector<std::string>& sources,
                                    const std::string& destination, const FullPutOptions& options,
                                    Deadline deadline, PutResult& result, bool waits_for_contact = false);

}  // namespace penstock::client
