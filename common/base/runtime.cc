#include "base/runtime.h"

#include <utility>

#include "base/text.h"
#include "base/thread_pool.h"

namespace penstock {

Instant Runtime::now() const { return steady_time(); }

int64_t Runtime::wall_ns() const { return wall_time_ns(); }

std::unique_ptr<Executor> Runtime::make_executor(std::string name, size_t most_threads) {
  return std::make_unique<ThreadPool>(std::move(name), most_threads);
}

std::string Runtime::random_bytes(size_t count) { return penstock::random_bytes(count); }

Runtime& system_runtime() {
  static Runtime runtime;
  return runtime;
}

}  // namespace penstock
