#include "disk/isolated_engine.h"

#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/loop_thread.h"
#include "base/units.h"

namespace penstock::disk {
namespace {

/// The rings take turns by bytes, so that many small requests share one wakeup.
constexpr uint64_t kTurnBytes = kMiB;

/// Passes requests to engines on other loops, and their results back.
class IsolatedEngine final : public Engine {
 public:
  explicit IsolatedEngine(EventLoop& loop) : loop_(loop) {}

  ~IsolatedEngine() override {
    // There, because the kernel cancels the requests of a thread that ends.
    for (Ring& ring : rings_) ring.thread->loop().post([engine = std::move(ring.engine)] {});
  }

  Result<> add_ring(const EngineSettings& settings) {
    const size_t index = rings_.size();
    std::unique_ptr<EventLoop> loop = TRY(EventLoop::create());
    std::unique_ptr<Engine> engine = Engine::create(*loop, settings);
    auto thread =
        LoopThread::start(loop, fmt::format("ring-{}", index), node_of_thread(settings.numa_nodes, index));
    if (!thread) return fail(std::move(thread.error()));
    if (info_.note.empty()) info_ = engine->info();
    rings_.push_back({std::move(*thread), std::move(engine)});
    return {};
  }

  void read(int fd, MutableBytes out, uint64_t offset, Done done) override {
    const Ring& ring = take_turn(out.size());
    ring.thread->loop().post(
        [&engine = *ring.engine, fd, out, offset, relay = relay_to(std::move(done))]() mutable {
          engine.read(fd, out, offset, std::move(relay));
        });
  }
  void write(int fd, Bytes data, uint64_t offset, Done done) override {
    const Ring& ring = take_turn(data.size());
    ring.thread->loop().post(
        [&engine = *ring.engine, fd, data, offset, relay = relay_to(std::move(done))]() mutable {
          engine.write(fd, data, offset, std::move(relay));
        });
  }
  const EngineInfo& info() const override { return info_; }

 private:
  struct Ring {
    std::unique_ptr<LoopThread> thread;
    std::unique_ptr<Engine> engine;
  };

  const Ring& take_turn(uint64_t bytes) {
    return rings_[std::exchange(requested_bytes_, requested_bytes_ + bytes) / kTurnBytes % rings_.size()];
  }

  /// `done` may own what belongs to the caller's thread, so it never leaves that.
  Done relay_to(Done done) {
    const auto entry = pending_->insert(pending_->end(), std::move(done));
    return [&loop = loop_, entry, weak = std::weak_ptr(pending_)](Result<> result) {
      loop.post([entry, weak, result = std::move(result)]() mutable {
        const auto pending = weak.lock();
        if (!pending) return;
        const Done finish = std::move(*entry);
        pending->erase(entry);
        finish(std::move(result));
      });
    };
  }

  EventLoop& loop_;
  const std::shared_ptr<std::list<Done>> pending_ = std::make_shared<std::list<Done>>();
  EngineInfo info_;
  uint64_t requested_bytes_ = 0;
  std::vector<Ring> rings_;  ///< Last, so that the threads end before the callbacks are dropped.
};

}  // namespace

Result<std::unique_ptr<Engine>> create_isolated_engine(EventLoop& loop, const EngineSettings& settings) {
  if (settings.method == Method::plain) return Engine::create(loop, settings);  // It has threads of its own.
  auto engine = std::make_unique<IsolatedEngine>(loop);
  for (size_t ring = 0; ring < settings.rings; ++ring) {
    TRY(engine->add_ring(settings));
    if (engine->info().method == Method::plain) return Engine::create(loop, settings);
  }
  return engine;
}

}  // namespace penstock::disk
