#pragma once

#include "sending_node.h"

namespace penstock::simulation {

/// Fails if the spool is above its limit, by its own account or by what its files take on the disk.
void check_space(SendingNode& sender);

}  // namespace penstock::simulation
