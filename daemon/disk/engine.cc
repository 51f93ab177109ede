#include "disk/engine.h"

#include <utility>

#include "disk/uring_engine.h"
#include "disk/workers.h"

namespace penstock::disk {
namespace {

class PlainEngine final : public Engine {
 public:
  PlainEngine(EventLoop& loop, size_t depth, std::string why)
      : info_{.method = Method::plain, .note = std::move(why)}, workers_(loop, "disk", depth) {}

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

std::unique_ptr<Engine> Engine::create(EventLoop& loop, const EngineSettings& settings) {
  if (settings.method == Method::plain) {
    return std::make_unique<PlainEngine>(loop, settings.depth,
                                         "io_uring is switched off in the configuration");
  }
  Result<std::unique_ptr<Engine>> uring = create_uring_engine(loop, settings);
  if (uring) return std::move(*uring);
  return std::make_unique<PlainEngine>(loop, settings.depth, std::move(uring.error().message));
}

}  // namespace penstock::disk
