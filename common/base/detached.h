#pragma once

#include <memory>

#include "base/result.h"
#include "base/task.h"

namespace penstock {

/// Runs `task` at once on a thread that nobody joins, for system calls that may never return. The task must
/// use nothing that can be destroyed meanwhile, and the caller bounds how many are out. Threads are used
/// again, and end when idle. Fails, without running the task, if no thread can be started. Thread-safe.
Result<> run_detached(Task task);

/// Keeps `thing` until the process ends, because a task that has not returned may still use it.
void keep_for_ever(std::shared_ptr<void> thing);

}  // namespace penstock
