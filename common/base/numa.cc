#include "base/numa.h"

#include <numa.h>
#include <numaif.h>

#include <algorithm>
#include <memory>

#include "base/mutex.h"

namespace penstock {
namespace {

using Bitmask = std::unique_ptr<bitmask, void (*)(bitmask*)>;

Bitmask own_processors() {
  Bitmask own(numa_allocate_cpumask(), numa_bitmask_free);
  numa_sched_getaffinity(0, own.get());
  return own;
}

Bitmask processors_of(int node) {
  static Mutex mutex;  // libnuma fills a cache.
  const Lock lock(mutex);
  Bitmask processors(numa_allocate_cpumask(), numa_bitmask_free);
  if (numa_node_to_cpus(node, processors.get()) != 0) numa_bitmask_clearall(processors.get());
  return processors;
}

}  // namespace

NumaNodes usable_numa_nodes() {
  NumaNodes nodes;
  const int last = numa_available() < 0 ? -1 : numa_max_node();
  for (int node = 0; node <= last; ++node) {
    if (numa_bitmask_isbitset(numa_all_nodes_ptr, node) != 0) nodes.push_back(node);
  }
  return nodes;
}

size_t usable_processors() { return std::max(numa_bitmask_weight(own_processors().get()), 1U); }

void run_on(const NumaNodes& nodes) {
  if (nodes.empty()) return;
  const Bitmask own = own_processors();
  const Bitmask wanted(numa_allocate_cpumask(), numa_bitmask_free);
  for (const int node : nodes) {
    const Bitmask near = processors_of(node);
    for (unsigned processor = 0; processor < own->size; ++processor) {
      if (numa_bitmask_isbitset(own.get(), processor) != 0 &&
          numa_bitmask_isbitset(near.get(), processor) != 0) {
        numa_bitmask_setbit(wanted.get(), processor);
      }
    }
  }
  numa_sched_setaffinity(0, wanted.get());  // The kernel refuses an empty set.
}

void allocate_on(const NumaNodes& nodes, MutableBytes memory) {
  if (nodes.empty()) return;
  const Bitmask wanted(numa_allocate_nodemask(), numa_bitmask_free);
  for (const int node : nodes) numa_bitmask_setbit(wanted.get(), node);
  // Unlike binding, interleaving falls back on other nodes when these are full.
  ::mbind(memory.data(), memory.size(), MPOL_INTERLEAVE, wanted->maskp, wanted->size + 1, 0);
}

}  // namespace penstock
