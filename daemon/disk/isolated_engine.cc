#include "disk/isolated_engine.h"

#include <cstdint>
#include <list>
#include <thread>
#include <utility>

#include "base/fd.h"
#include "base/thread_pool.h"

namespace penstock::disk {
namespace {

/// Passes requests to an engine on another loop, and their results back.
class IsolatedEngine final : public Engine {
 public:
  IsolatedEngine(EventLoop& loop, std::unique_ptr<EventLoop> own_loop, std::unique_ptr<Engine> inner)
      : loop_(loop),
        own_loop_(std::move(own_loop)),
        inner_(std::move(inner)),
        info_(inner_->info()),
        thread_([this] {
          name_this_thread("ring");
          own_loop_->run();
          inner_.reset();  // Here, because the kernel cancels the requests of a thread that ends.
        }) {}

  ~IsolatedEngine() override {
    own_loop_->stop();
    thread_.join();
  }

  void read(int fd, MutableBytes out, uint64_t offset, Done done) override {
    own_loop_->post([this, fd, out, offset, relay = relay_to(std::move(done))]() mutable {
      inner_->read(fd, out, offset, std::move(relay));
    });
  }
  void write(int fd, Bytes data, uint64_t offset, Done done) override {
    own_loop_->post([this, fd, data, offset, relay = relay_to(std::move(done))]() mutable {
      inner_->write(fd, data, offset, std::move(relay));
    });
  }
  const EngineInfo& info() const override { return info_; }

 private:
  /// `done` may own a Buffer, so it never leaves the caller's thread.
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
  const std::unique_ptr<EventLoop> own_loop_;
  std::unique_ptr<Engine> inner_;
  const EngineInfo info_;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Engine>> create_isolated_engine(EventLoop& loop,
                                                       const std::vector<const BufferPool*>& pools,
                                                       Method wanted) {
  if (wanted == Method::plain) return Engine::create(loop, pools, wanted);  // It has threads of its own.
  std::unique_ptr<EventLoop> own_loop = TRY(EventLoop::create());
  std::unique_ptr<Engine> inner = Engine::create(*own_loop, pools, wanted);
  return std::make_unique<IsolatedEngine>(loop, std::move(own_loop), std::move(inner));
}

}  // namespace penstock::disk
