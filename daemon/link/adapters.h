#pragma once

// Where this node's network adapters are attached. Thread-safe. Nothing is sent, but a name is looked up,
// which blocks; on a machine with one NUMA node not even that.

#include <string>
#include <vector>

#include "base/numa.h"
#include "link/address.h"

namespace penstock::link {

/// The nodes of the adapters through which `peers` are reached.
NumaNodes numa_nodes_toward(const std::vector<Address>& peers);

/// The node of the adapter that has `address`. For a wildcard, those of all RDMA adapters.
NumaNodes numa_nodes_listening_at(const Address& address);

/// The nodes of a network interface, or of those that a bond or a VLAN rests on. `sysfs` is where that is
/// mounted.
NumaNodes numa_nodes_of_interface(const std::string& name, const std::string& sysfs = "/sys");

/// The interface through which `peer` is reached, or empty.
std::string interface_toward(const Address& peer);

}  // namespace penstock::link
