#pragma once

// What this node offers for RDMA, for `penstock doctor`. Thread-safe; the calls may block for seconds.
// Each error names its remedy.

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "link/address.h"

namespace penstock::link {

struct RdmaPort {
  std::string device;  ///< For example "mlx5_0".
  int port = 1;
  bool active = false;
  std::string state;   ///< For example "active" or "down".
  std::string fabric;  ///< Such as "InfiniBand", "RoCE" or "iWARP".
  uint64_t max_message_bytes = 0;
  size_t mtu_bytes = 0;  ///< The payload of a full packet; 0 on iWARP.
};

/// Every port of every device. Having none is the error ENODEV.
Result<std::vector<RdmaPort>> rdma_ports();

/// The port on which a listener at `address` would serve. For a wildcard address, the first active one.
Result<RdmaPort> rdma_port_for_listening(const Address& address);

/// The port through which `peer` would be dialled. Connects to nothing.
Result<RdmaPort> rdma_port_for_dialing(const Address& peer);

/// Whether this process may lock `bytes` of memory, such as the sum of pool_bytes() over its endpoints.
Result<> check_locked_memory(uint64_t bytes);

}  // namespace penstock::link
