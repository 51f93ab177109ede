#include "link/rdma/host.h"

namespace penstock::link::rdma {
namespace {

template <class T, class Create>
Result<std::shared_ptr<T>> share(std::map<ibv_context*, std::weak_ptr<T>>& shared, ibv_context* device,
                                 const Create& create) {
  std::erase_if(shared, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<T> object = shared[device].lock();
  if (!object) object = TRY(create());
  shared[device] = object;
  return object;
}

}  // namespace

Result<std::shared_ptr<Device>> Host::device(ibv_context* device) {
  return share(devices_, device, [&] { return Device::create(verbs_, device, context_); });
}

Result<std::shared_ptr<AsyncEvents>> Host::async_events(ibv_context* device) {
  return share(async_events_, device, [&] { return AsyncEvents::create(verbs_, device, context_.loop); });
}

void Host::tear_down(CmId id, std::unique_ptr<QueuePair> pair) {
  const auto buffers = dying_.insert(dying_.end(), pair ? pair->surrender() : std::vector<Buffer>());
  threads_.submit([this, buffers, id = std::optional(std::move(id)), pair = std::move(pair)]() mutable {
    pair.reset();
    id.reset();
    context_.loop.post([this, buffers, alive = std::weak_ptr(alive_)] {
      if (!alive.expired()) dying_.erase(buffers);
    });
  });
}

}  // namespace penstock::link::rdma
