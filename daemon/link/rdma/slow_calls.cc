#include "link/rdma/slow_calls.h"

#include <cerrno>
#include <chrono>
#include <utility>

#include "base/clock.h"
#include "base/detached.h"
#include "link/frame.h"

namespace penstock::link::rdma {
namespace {

constexpr size_t kMostCallsOut = 2 * kMaxStrands;
constexpr Duration kPatienceAtTheEnd = std::chrono::seconds(2);

}  // namespace

SlowCalls::SlowCalls(EventLoop& loop) {
  const Lock lock(shared_->mutex);
  shared_->loop = &loop;
}

SlowCalls::~SlowCalls() {
  const Instant deadline = steady_time() + kPatienceAtTheEnd;
  const Lock lock(shared_->mutex);
  shared_->loop = nullptr;
  while (shared_->out > 0) {
    if (!shared_->returned.wait_until(shared_->mutex, deadline)) break;
  }
}

Result<> SlowCalls::start(Callback<int()> call, Callback<void(int)> done) {
  const Lock lock(shared_->mutex);
  if (shared_->out >= kMostCallsOut)
    return fail(EAGAIN, "RDMA: earlier attempts to connect have not returned. Check ibacm and the adapter");
  TRY(run_detached([held = shared_, call = std::move(call), done = std::move(done)]() mutable {
    const int code = call() == 0 ? 0 : errno;
    call = {};
    Shared& shared = *held;
    const Lock returning(shared.mutex);
    if (shared.loop != nullptr) shared.loop->post([done = std::move(done), code] { done(code); });
    --shared.out;
    shared.returned.notify_all();
  }));
  ++shared_->out;
  return {};
}

}  // namespace penstock::link::rdma
