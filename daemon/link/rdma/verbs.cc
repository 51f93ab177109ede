#include "link/rdma/verbs.h"

#include <dlfcn.h>

#include <cstdlib>

namespace penstock::link::rdma {
namespace {

/// Without this, nothing on a hot-unplugged adapter could be destroyed. It is set before main(), while there
/// is one thread.
// NOLINTNEXTLINE(concurrency-mt-unsafe)
[[maybe_unused]] const int kDestroyAfterUnplug = ::setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);

/// Stays loaded for good. The first failure is put into `absence`.
class SharedLibrary {
 public:
  SharedLibrary(const char* name, std::string& absence)
      : handle_(::dlopen(name, RTLD_NOW)), absence_(absence) {
    if (handle_ == nullptr) note_failure();
  }

  template <class Function>
  void find(const char* name, Function*& call) {
    if (handle_ == nullptr) return;
    call = reinterpret_cast<Function*>(::dlsym(handle_, name));
    if (call == nullptr) note_failure();
  }

 private:
  void note_failure() {
    const char* const cause = ::dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
    if (absence_.empty()) absence_ = cause;
  }

  void* const handle_;
  std::string& absence_;
};

Verbs load_verbs() {
  Verbs verbs;
  SharedLibrary ib("libibverbs.so.1", verbs.absence);
  ib.find("ibv_modify_qp", verbs.modify_qp);
  ib.find("ibv_destroy_qp", verbs.destroy_qp);
  ib.find("ibv_query_device", verbs.query_device);
  ib.find("ibv_alloc_pd", verbs.alloc_pd);
  ib.find("ibv_dealloc_pd", verbs.dealloc_pd);
  ib.find("ibv_reg_mr_iova2", verbs.reg_mr);
  ib.find("ibv_dereg_mr", verbs.dereg_mr);
  ib.find("ibv_create_comp_channel", verbs.create_comp_channel);
  ib.find("ibv_destroy_comp_channel", verbs.destroy_comp_channel);
  ib.find("ibv_create_cq", verbs.create_cq);
  ib.find("ibv_destroy_cq", verbs.destroy_cq);
  ib.find("ibv_get_cq_event", verbs.get_cq_event);
  ib.find("ibv_ack_cq_events", verbs.ack_cq_events);
  ib.find("ibv_get_async_event", verbs.get_async_event);
  ib.find("ibv_ack_async_event", verbs.ack_async_event);
  ib.find("ibv_event_type_str", verbs.event_type_str);
  // The exported call fills in the fields up to `link_layer`, which are all that the link reads.
  ib.find("ibv_query_port", verbs.query_port);

  SharedLibrary cm("librdmacm.so.1", verbs.absence);
  cm.find("rdma_get_devices", verbs.get_devices);
  cm.find("rdma_free_devices", verbs.free_devices);
  cm.find("rdma_create_event_channel", verbs.create_event_channel);
  cm.find("rdma_destroy_event_channel", verbs.destroy_event_channel);
  cm.find("rdma_get_cm_event", verbs.get_cm_event);
  cm.find("rdma_ack_cm_event", verbs.ack_cm_event);
  cm.find("rdma_create_id", verbs.create_id);
  cm.find("rdma_destroy_id", verbs.destroy_id);
  cm.find("rdma_migrate_id", verbs.migrate_id);
  cm.find("rdma_set_option", verbs.set_option);
  cm.find("rdma_bind_addr", verbs.bind_addr);
  cm.find("rdma_listen", verbs.listen);
  cm.find("rdma_resolve_addr", verbs.resolve_addr);
  cm.find("rdma_resolve_route", verbs.resolve_route);
  cm.find("rdma_connect", verbs.connect);
  cm.find("rdma_accept", verbs.accept);
  cm.find("rdma_reject", verbs.reject);
  cm.find("rdma_notify", verbs.notify);
  cm.find("rdma_disconnect", verbs.disconnect);
  cm.find("rdma_create_qp", verbs.create_qp);
  return verbs;
}

}  // namespace

const Verbs& system_verbs() {
  static const Verbs verbs = load_verbs();
  return verbs;
}

}  // namespace penstock::link::rdma
