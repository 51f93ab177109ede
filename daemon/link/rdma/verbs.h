#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <memory>
#include <string>

#include "link/rdma_support.h"
#include "link/socket_address.h"

namespace penstock::link::rdma {

/// Every call that the link makes into libibverbs and librdmacm, so that tests can put a stricter device in
/// their place. Posting, polling and arming are not here: they already go through ibv_context::ops.
///
/// The rdma_ calls return -1 and set errno. The ibv_ calls return an errno, which siw's posts negate.
struct Verbs {
  decltype(&rdma_get_devices) get_devices = nullptr;
  decltype(&rdma_free_devices) free_devices = nullptr;
  decltype(&rdma_create_event_channel) create_event_channel = nullptr;
  decltype(&rdma_destroy_event_channel) destroy_event_channel = nullptr;
  decltype(&rdma_get_cm_event) get_cm_event = nullptr;
  decltype(&rdma_ack_cm_event) ack_cm_event = nullptr;
  decltype(&rdma_create_id) create_id = nullptr;
  decltype(&rdma_destroy_id) destroy_id = nullptr;
  decltype(&rdma_migrate_id) migrate_id = nullptr;
  decltype(&rdma_set_option) set_option = nullptr;
  decltype(&rdma_bind_addr) bind_addr = nullptr;
  decltype(&rdma_listen) listen = nullptr;
  decltype(&rdma_resolve_addr) resolve_addr = nullptr;
  decltype(&rdma_resolve_route) resolve_route = nullptr;
  decltype(&rdma_connect) connect = nullptr;
  decltype(&rdma_accept) accept = nullptr;
  decltype(&rdma_reject) reject = nullptr;
  decltype(&rdma_notify) notify = nullptr;
  decltype(&rdma_disconnect) disconnect = nullptr;
  decltype(&rdma_create_qp) create_qp = nullptr;

  decltype(&ibv_modify_qp) modify_qp = nullptr;
  decltype(&ibv_destroy_qp) destroy_qp = nullptr;
  decltype(&ibv_query_device) query_device = nullptr;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*) = nullptr;
  decltype(&ibv_alloc_pd) alloc_pd = nullptr;
  decltype(&ibv_dealloc_pd) dealloc_pd = nullptr;
  decltype(&ibv_reg_mr_iova2) reg_mr = nullptr;
  decltype(&ibv_dereg_mr) dereg_mr = nullptr;
  decltype(&ibv_create_comp_channel) create_comp_channel = nullptr;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel = nullptr;
  decltype(&ibv_create_cq) create_cq = nullptr;
  decltype(&ibv_destroy_cq) destroy_cq = nullptr;
  decltype(&ibv_get_cq_event) get_cq_event = nullptr;
  decltype(&ibv_ack_cq_events) ack_cq_events = nullptr;
  decltype(&ibv_get_async_event) get_async_event = nullptr;
  decltype(&ibv_ack_async_event) ack_async_event = nullptr;
  decltype(&ibv_event_type_str) event_type_str = nullptr;

  /// Why the libraries could not be loaded. If it is set, the calls above must not be made.
  std::string absence;

  /// Whether the kernel would let reg_mr pin this much.
  decltype(&check_locked_memory) may_register = check_locked_memory;
  /// rdma_cm takes such an address to mean every adapter.
  bool (*is_loopback)(const SocketAddress&) = [](const SocketAddress& address) {
    return address.is_loopback();
  };
};

/// The node's own libibverbs and librdmacm, which must match its drivers. They are loaded at the first call,
/// so that Penstock runs over TCP on a node that has none.
const Verbs& system_verbs();

/// Owns a verbs object, together with the call that destroys it.
template <class T, class Outcome = int>
struct Owned : std::unique_ptr<T, Outcome (*)(T*)> {
  Owned(T* object = nullptr, Outcome (*destroy)(T*) = nullptr)
      : std::unique_ptr<T, Outcome (*)(T*)>(object, destroy) {}
};

}  // namespace penstock::link::rdma
