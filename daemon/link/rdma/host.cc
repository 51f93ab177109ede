#include "link/rdma/host.h"

#include <chrono>
#include <utility>

#include "base/clock.h"

namespace penstock::link::rdma {
namespace {

constexpr Duration kRelistInterval = std::chrono::seconds(2);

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

Result<CmId> Host::create_id() {
  Result<CmId> id = CmId::create(verbs_);
  if (id && !std::exchange(has_seen_device_, true)) relist_.start(kRelistInterval);
  return id;
}

Result<std::shared_ptr<Device>> Host::device(ibv_context* device) {
  return share(devices_, device, [&] { return Device::create(verbs_, device, context_); });
}

Result<std::shared_ptr<AsyncEvents>> Host::async_events(ibv_context* device) {
  return share(async_events_, device, [&] { return AsyncEvents::create(verbs_, device, context_.loop); });
}

void Host::tear_down(std::shared_ptr<Objects> objects) {
  const auto buffers =
      dying_.insert(dying_.end(), objects->pair ? objects->pair->surrender() : std::vector<Buffer>());
  offload([objects = std::move(objects)]() mutable { objects.reset(); },
          [this, buffers] { dying_.erase(buffers); });
}

// librdmacm closes a removed device only when it next lists the devices, and an idle endpoint has no id that
// would hear of the removal. Deleting a Soft-RoCE or siw device waits, unkillably, until it is closed.
void Host::relist_devices() {
  offload([this] { const Owned<ibv_context*, void> list(verbs_.get_devices(nullptr), verbs_.free_devices); },
          [this] { relist_.start(kRelistInterval); });
}

void Host::offload(Task work, Task done) {
  threads_.submit([&loop = context_.loop, alive = std::weak_ptr(alive_), work = std::move(work),
                   done = std::move(done)]() mutable {
    work();
    loop.post([alive, done = std::move(done)] {
      if (!alive.expired()) done();
    });
  });
}

}  // namespace penstock::link::rdma
