#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstdint>
#include <memory>

#include "link/rdma_support.h"
#include "link/socket_address.h"

namespace penstock::link::rdma {

/// Every call that the link makes into libibverbs and librdmacm, so that tests can put a stricter device in
/// their place. Posting, polling and arming are not here: they already go through ibv_context::ops.
///
/// The rdma_ calls return -1 and set errno. The ibv_ calls return an errno, which siw's posts negate.
struct Verbs {
  decltype(&rdma_get_devices) get_devices = rdma_get_devices;
  decltype(&rdma_free_devices) free_devices = rdma_free_devices;
  decltype(&rdma_create_event_channel) create_event_channel = rdma_create_event_channel;
  decltype(&rdma_destroy_event_channel) destroy_event_channel = rdma_destroy_event_channel;
  decltype(&rdma_get_cm_event) get_cm_event = rdma_get_cm_event;
  decltype(&rdma_ack_cm_event) ack_cm_event = rdma_ack_cm_event;
  decltype(&rdma_create_id) create_id = rdma_create_id;
  decltype(&rdma_destroy_id) destroy_id = rdma_destroy_id;
  decltype(&rdma_migrate_id) migrate_id = rdma_migrate_id;
  decltype(&rdma_set_option) set_option = rdma_set_option;
  decltype(&rdma_bind_addr) bind_addr = rdma_bind_addr;
  decltype(&rdma_listen) listen = rdma_listen;
  decltype(&rdma_resolve_addr) resolve_addr = rdma_resolve_addr;
  decltype(&rdma_resolve_route) resolve_route = rdma_resolve_route;
  decltype(&rdma_connect) connect = rdma_connect;
  decltype(&rdma_accept) accept = rdma_accept;
  decltype(&rdma_reject) reject = rdma_reject;
  decltype(&rdma_notify) notify = rdma_notify;
  decltype(&rdma_disconnect) disconnect = rdma_disconnect;
  decltype(&rdma_create_qp) create_qp = rdma_create_qp;

  decltype(&ibv_modify_qp) modify_qp = ibv_modify_qp;
  decltype(&ibv_destroy_qp) destroy_qp = ibv_destroy_qp;
  decltype(&ibv_query_device) query_device = ibv_query_device;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*) = [](ibv_context* context, uint8_t port,
                                                                ibv_port_attr* out) {
    return ibv_query_port(context, port, out);
  };
  decltype(&ibv_alloc_pd) alloc_pd = ibv_alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd = ibv_dealloc_pd;
  decltype(&ibv_reg_mr_iova2) reg_mr = ibv_reg_mr_iova2;
  decltype(&ibv_dereg_mr) dereg_mr = ibv_dereg_mr;
  decltype(&ibv_create_comp_channel) create_comp_channel = ibv_create_comp_channel;
  decltype(&ibv_destroy_comp_channel) destroy_comp_channel = ibv_destroy_comp_channel;
  decltype(&ibv_create_cq) create_cq = ibv_create_cq;
  decltype(&ibv_destroy_cq) destroy_cq = ibv_destroy_cq;
  decltype(&ibv_get_cq_event) get_cq_event = ibv_get_cq_event;
  decltype(&ibv_ack_cq_events) ack_cq_events = ibv_ack_cq_events;
  decltype(&ibv_get_async_event) get_async_event = ibv_get_async_event;
  decltype(&ibv_ack_async_event) ack_async_event = ibv_ack_async_event;

  /// Whether the kernel would let reg_mr pin this much.
  decltype(&check_locked_memory) may_register = check_locked_memory;
  /// rdma_cm takes such an address to mean every adapter.
  bool (*is_loopback)(const SocketAddress&) = [](const SocketAddress& address) {
    return address.is_loopback();
  };
};

/// Owns a verbs object, together with the call that destroys it.
template <class T, class Outcome = int>
struct Owned : std::unique_ptr<T, Outcome (*)(T*)> {
  Owned(T* object = nullptr, Outcome (*destroy)(T*) = nullptr)
      : std::unique_ptr<T, Outcome (*)(T*)>(object, destroy) {}
};

}  // namespace penstock::link::rdma
