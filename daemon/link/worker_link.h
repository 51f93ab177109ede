#pragma once

#include <memory>

#include "link/context.h"
#include "link/link.h"
#include "link/session.h"

namespace penstock::link {

/// Opens a session on the worker that has the fewest, among those nearest to its adapter. Frames are then
/// moved, encrypted and hashed there, while the link that is returned belongs to the endpoint's loop.
std::unique_ptr<Link> open_on_worker(Context& context, Agreement agreement);

}  // namespace penstock::link
