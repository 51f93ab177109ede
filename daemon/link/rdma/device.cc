#include "link/rdma/device.h"

#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/log.h"
#include "link/rdma/cm_id.h"
#include "link/rdma/errors.h"

namespace penstock::link::rdma {
namespace {

/// Writable even for sending: pinned read-only, an untouched page would be the shared zero page, and a later
/// write would move it from under the adapter. Relaxed ordering is safe, since nothing is read before its
/// completion, and some platforms need it to reach line rate.
constexpr unsigned kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;

Owned<ibv_mr> register_memory(const Verbs& verbs, ibv_pd* domain, MutableBytes memory) {
  return {
      verbs.reg_mr(domain, memory.data(), memory.size(), reinterpret_cast<uintptr_t>(memory.data()), kAccess),
      verbs.dereg_mr};
}

}  // namespace

Result<std::shared_ptr<Device>> Device::create(const Verbs& verbs, ibv_context* device,
                                               const Context& context) {
  auto made = std::make_shared<Device>();
  made->domain_ = {verbs.alloc_pd(device), verbs.dealloc_pd};
  if (!made->domain_) return call_failure("allocate a protection domain", errno);
  made->send_pool_ = register_memory(verbs, made->domain(), context.send_pool->memory());
  if (made->send_pool_)
    made->receive_pool_ = register_memory(verbs, made->domain(), context.receive_pool->memory());
  if (!made->receive_pool_) return registration_failure(pool_bytes(context.settings, context.role), errno);
  return made;
}

Result<std::unique_ptr<Ring>> Ring::create(const Verbs& verbs, const Device& device, size_t bytes) {
  void* const memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return call_failure("allocate memory", errno);
  ::madvise(memory, bytes, MADV_DONTFORK);
  std::unique_ptr<Ring> ring(new Ring({static_cast<std::byte*>(memory), bytes}));
  ring->region_ = register_memory(verbs, device.domain(), ring->memory_);
  if (!ring->region_) return registration_failure(bytes, errno);
  return ring;
}

Ring::~Ring() {
  region_.reset();
  ::munmap(memory_.data(), memory_.size());
}

MutableBytes Ring::take(size_t bytes) {
  size_t start = 0;
  size_t limit = memory_.size();
  if (!taken_.empty()) {
    const size_t oldest = taken_.front().data() - memory_.data();
    start = taken_.back().data() + taken_.back().size() - memory_.data();
    if (start > oldest && start + bytes > limit) start = 0;
    if (start <= oldest) limit = oldest;
  }
  if (start + bytes > limit) return {};
  return taken_.emplace_back(memory_.subspan(start, bytes));
}

Result<std::shared_ptr<AsyncEvents>> AsyncEvents::create(const Verbs& verbs, ibv_context* device,
                                                         EventLoop& loop) {
  auto events = std::make_shared<AsyncEvents>(verbs, device);
  events->fd_ = Fd(::fcntl(device->async_fd, F_DUPFD_CLOEXEC, 0));
  if (!events->fd_) return call_failure("watch the device", errno);
  TRY(set_nonblocking(events->fd_.get()));
  events->watch_ = TRY(Watch::create(loop, events->fd_.get(), EPOLLIN, [self = events.get()](uint32_t) {
    if (!self->read()) self->watch_.reset();  // A removed device stays readable for ever.
  }));
  return events;
}

bool AsyncEvents::read() {
  ibv_async_event event{};
  while (verbs_.get_async_event(device_, &event) == 0) {
    const char* const name = verbs_.event_type_str(event.event_type);
    switch (event.event_type) {
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        *static_cast<FaultNote*>(event.element.qp->qp_context) = name;
        break;
      case IBV_EVENT_CQ_ERR:
        *static_cast<FaultNote*>(event.element.cq->cq_context) = name;
        break;
      case IBV_EVENT_PORT_ERR:
        log::warning("port {} of the RDMA device {} is down", event.element.port_num, device_->device->name);
        break;
      case IBV_EVENT_PORT_ACTIVE:
        log::info("port {} of the RDMA device {} is up", event.element.port_num, device_->device->name);
        break;
      case IBV_EVENT_DEVICE_FATAL:
        log::error("the RDMA device {} has failed. Check `dmesg`.", device_->device->name);
        break;
      default:
        log::debug("RDMA device {}: {}", device_->device->name, name);
    }
    verbs_.ack_async_event(&event);
  }
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace penstock::link::rdma
