#pragma once

#include <string_view>

#include "base/result.h"
#include "receive/export/export_binding.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Carries out Action::fence: makes sure that a request which another receiver never answered takes no
/// effect from now on. Fails with EBUSY while that receiver is in the middle of a change that cannot be
/// stopped. Doing it again is harmless. Blocks.
Result<> fence(const ExportBinding& binding, const wire::Request& request);

/// admit_request() for Action::fence, whose path may be that of any request.
Result<> admit_fence(std::string_view subdirectory, wire::Request& request);

}  // namespace penstock::receive
