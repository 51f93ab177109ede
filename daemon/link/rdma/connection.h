#pragma once

#include <memory>

#include "base/result.h"
#include "link/rdma/host.h"

namespace penstock::link::rdma {

/// Starts to connect.
Result<std::unique_ptr<Channel>> connect_channel(Host& host, CmId id, const SocketAddress& peer);

/// Answers a connection request, with a rejection if this fails.
Result<std::unique_ptr<Channel>> accept_channel(Host& host, CmEvent request);
/// So that the dialer can tell it from a rejection by the kernel.
void reject(const Verbs& verbs, rdma_cm_id* request);

}  // namespace penstock::link::rdma
