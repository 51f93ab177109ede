#pragma once

#include "simulation.h"

namespace penstock::simulation {

/// Streams a new file through the small spool, and removes or damages what has left. The file must end as
/// lost, and is then removed. The model never gives it a version, so it must not show at the destination.
bool lose_kept_file(Simulation& sim);

}  // namespace penstock::simulation
