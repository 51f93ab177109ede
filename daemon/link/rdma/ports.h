#pragma once

// link/rdma_support.h, on any verbs.

#include <vector>

#include "base/result.h"
#include "link/rdma/verbs.h"
#include "link/rdma_support.h"

namespace penstock::link::rdma {

/// The payload of a full packet. 0 on iWARP, where TCP finds out what the path carries.
size_t mtu_of(const ibv_context& device, const ibv_port_attr& port);

Result<std::vector<RdmaPort>> ports(const Verbs& verbs);
Result<RdmaPort> port_for_listening(const Verbs& verbs, const Address& address);
Result<RdmaPort> port_for_dialing(const Verbs& verbs, const Address& peer);

}  // namespace penstock::link::rdma
