#include "disk/engine.h"

#include <utility>

#include "disk/uring_engine.h"
#include "disk/workers.h"

namespace penstock::disk {
namespace {

/// Enough requests at once to keep a solid-state disk or a file server busy.
constexpr size_t kPlainThreads = 8;

class PlainEngine final : public Engine {
 public:
  PlainEngine(EventLoop& loop, std::string why)
      : info_{.method = Method::plain, .note = std::move(why)}, workers_(loop, "disk", kPlainThreads) {}

  void read(int fd, MutableBytes out, uint64_t offset, Done done) override {
    workers_.run([=] { return read_at(fd, out, offset); }, std::move(done));
  }
  void write(int fd, Bytes data, uint64_t offset, Done done) override {
    workers_.run([=] { return write_at(fd, data, offset); }, std::move(done));
  }
  const EngineInfo& info() const override { return info_; }

 private:
  EngineInfo info_;
  Workers workers_;
};

}  // namespace

std::unique_ptr<Engine> Engine::create(EventLoop& loop, const std::vector<const BufferPool*>& pools,
                                       Method wanted) {
  if (wanted == Method::plain) {
    return std::make_unique<PlainEngine>(loop, "io_uring is switched off in the configuration");
  }
  Result<std::unique_ptr<Engine>> uring = create_uring_engine(loop, pools);
  if (uring) return std::move(*uring);
  return std::make_unique<PlainEngine>(loop, std::move(uring.error().message));
}

}  // namespace penstock::disk
