#pragma once

#include <string_view>

namespace penstock {

/// Names a step of staging or commit for the crash tests. If the environment has PENSTOCK_CRASH_AT=NAME, or
/// NAME:N for the Nth passage, the process kills itself here with SIGKILL; with PENSTOCK_STALL_AT, it
/// stops with SIGSTOP. Otherwise this does nothing.
void crash_point(std::string_view name);

}  // namespace penstock
