#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.h"
#include "base/result.h"
#include "link/rdma/verbs.h"
#include "link/socket_address.h"

namespace penstock::link::rdma {

/// A copy of an rdma_cm event, which has been acknowledged already so that nothing blocks on it.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  std::string private_data;   ///< InfiniBand and RoCE pad it with zeros.
  Owned<rdma_cm_id> request;  ///< The new id of a connection request.
};

/// An rdma_cm id with an event channel to itself. So any thread may destroy it, and no event can outlive it.
/// Until then it belongs to one thread. It keeps its device's ibv_context open.
class CmId {
 public:
  static Result<CmId> create(const Verbs& verbs);
  /// Moves the id of a connection request off its listener's channel.
  static Result<CmId> adopt(const Verbs& verbs, Owned<rdma_cm_id> request);

  rdma_cm_id* get() const { return id_.get(); }
  rdma_cm_id* operator->() const { return id_.get(); }
  /// Readable while an event is waiting.
  int fd() const { return channel_->fd; }

  /// Never blocks.
  Result<std::optional<CmEvent>> next_event();
  /// 0 leaves the default. A device that has no use for it may ignore it.
  void set_traffic_class(uint8_t type_of_service);
  Result<> bind(SocketAddress address);
  /// Answered by an event.
  Result<> resolve(SocketAddress peer, int timeout_ms);

 private:
  explicit CmId(const Verbs& verbs) : verbs_(&verbs) {}
  Result<> open_channel();

  const Verbs* verbs_;
  Owned<rdma_event_channel, void> channel_;
  Owned<rdma_cm_id> id_;
};

Result<> set_nonblocking(int fd);

}  // namespace penstock::link::rdma
