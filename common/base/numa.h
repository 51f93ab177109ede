#pragma once

// Keeps threads and memory near an adapter. It is only a preference: where the system forbids it, or the
// administrator has confined the daemon to other processors, nothing changes.

#include <cstddef>
#include <vector>

#include "base/fd.h"

namespace penstock {

/// Ascending. None means anywhere.
using NumaNodes = std::vector<int>;

/// The nodes that have memory which this process may use.
NumaNodes usable_numa_nodes();

/// The processors that this thread may use.
size_t usable_processors();

/// Confines the calling thread, and those that it starts, to the processors of `nodes`.
void run_on(const NumaNodes& nodes);

/// Has the pages of `memory`, which nobody has touched yet, come from `nodes` in turn.
void allocate_on(const NumaNodes& nodes, MutableBytes memory);

/// Where the `index`th of several equal threads belongs: on each of `nodes` in turn.
inline NumaNodes node_of_thread(const NumaNodes& nodes, size_t index) {
  return nodes.empty() ? NumaNodes() : NumaNodes{nodes[index % nodes.size()]};
}

}  // namespace penstock
