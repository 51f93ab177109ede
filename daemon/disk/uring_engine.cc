#include "disk/uring_engine.h"

#include <liburing.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <utility>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file_system_kind.h"
#include "base/units.h"

namespace penstock::disk {
namespace {

/// The most requests in the kernel at once, so the completion queue cannot overflow. The rest wait here.
constexpr unsigned kRingEntries = 256;
/// The kernel's limit for one registered buffer.
constexpr size_t kMaxRegionBytes = kGiB;
/// The pause after the kernel had no memory for a submission.
constexpr Duration kSubmitRetry = std::chrono::milliseconds(10);
/// A smaller request has too few pages for their pinning to matter.
constexpr size_t kFixedFromBytes = 64 * kKiB;

/// Only on file systems that are known to be right: OpenZFS before 2.2.8 and 2.3.3 applies a registered
/// buffer's offset twice. One without a device of its own is not even asked, since that may mean asking a
/// server.
bool takes_fixed_buffers(int fd) {
  struct statx file{};
  return ::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &file) == 0 && file.stx_dev_major != 0 &&
         is_ext4_or_xfs(file_system_of(fd));
}

class UringEngine final : public Engine {
 public:
  explicit UringEngine(EventLoop& loop) : submit_timer_(loop, [this] { submit(); }) {}
  UringEngine(const UringEngine&) = delete;
  UringEngine& operator=(const UringEngine&) = delete;
  ~UringEngine() override;

  Result<> start(EventLoop& loop, const EngineSettings& settings);

  void read(int fd, MutableBytes out, uint64_t offset, Done done) override {
    enqueue(std::make_unique<Request>(Request{false, fd, out, offset, std::move(done)}));
  }
  void write(int fd, Bytes data, uint64_t offset, Done done) override {
    const MutableBytes memory(const_cast<std::byte*>(data.data()), data.size());
    enqueue(std::make_unique<Request>(Request{true, fd, memory, offset, std::move(done)}));
  }
  const EngineInfo& info() const override { return info_; }

 private:
  struct Request {
    bool is_write = false;
    int fd = -1;
    MutableBytes memory;  ///< What is left to do.
    uint64_t offset = 0;
    Done done;
  };

  void register_buffers(const std::vector<const BufferPool*>& pools);
  void enqueue(std::unique_ptr<Request> request);
  void prepare(std::unique_ptr<Request> request);
  void submit();
  void reap();
  std::unique_ptr<Request> take(io_uring_cqe* completion);
  void complete(std::unique_ptr<Request> request, int result);

  io_uring ring_{};
  bool has_ring_ = false;
  EngineInfo info_{.method = Method::io_uring};
  std::vector<iovec> regions_;
  std::deque<std::unique_ptr<Request>> waiting_;
  unsigned in_ring_ = 0;
  Timer submit_timer_;
  std::unique_ptr<Watch> watch_;
};

UringEngine::~UringEngine() {
  if (!has_ring_) return;
  // Closing the ring would not stop the kernel from using the buffers.
  while (in_ring_ > 0) {
    io_uring_submit_and_wait(&ring_, 1);
    io_uring_cqe* completion = nullptr;
    while (io_uring_peek_cqe(&ring_, &completion) == 0) take(completion);
  }
  watch_.reset();
  // liburing would close it with a bare system call, which ThreadSanitizer cannot see.
  const Fd descriptor(std::exchange(ring_.ring_fd, -1));
  io_uring_queue_exit(&ring_);
}

Result<> UringEngine::start(EventLoop& loop, const EngineSettings& settings) {
  io_uring_params offered{};
  if (const int result = io_uring_queue_init_params(kRingEntries, &ring_, &offered); result < 0) {
    return fail(-result,
                "io_uring is not available: {}. To use it, check kernel.io_uring_disabled, the seccomp "
                "profile and the locked-memory limit.",
                errno_text(-result));
  }
  has_ring_ = true;
  // This feature came with Linux 5.6, as did the plain read and write operations.
  if ((offered.features & IORING_FEAT_RW_CUR_POS) == 0) {
    return fail(ENOSYS, "this kernel's io_uring is too old. To use it, run Linux 5.6 or later.");
  }
  watch_ = TRY(Watch::create(loop, ring_.ring_fd, EPOLLIN, [this](uint32_t) { reap(); }));
  if (settings.method == Method::io_uring) {
    register_buffers(settings.pools);
  } else {
    info_.note =
        "its buffers are not registered with io_uring, so that RDMA has all of the locked-memory limit. Set "
        "LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited`.";
  }
  return {};
}

void UringEngine::register_buffers(const std::vector<const BufferPool*>& pools) {
  size_t total_bytes = 0;
  for (const BufferPool* pool : pools) {
    const MutableBytes memory = pool->memory();
    const size_t step = round_down(kMaxRegionBytes, memory.size() / pool->count());
    for (size_t at = 0; at < memory.size(); at += step) {
      regions_.push_back({&memory[at], std::min(step, memory.size() - at)});
    }
    total_bytes += memory.size();
  }
  if (regions_.empty()) return;
  const int result =
      io_uring_register_buffers(&ring_, regions_.data(), static_cast<unsigned>(regions_.size()));
  info_.registered_buffers = result == 0;
  if (result == 0) return;
  regions_.clear();
  info_.note = fmt::format(
      "cannot register {} with io_uring: {}. If the locked-memory limit is the cause, set "
      "LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited`.",
      format_bytes(total_bytes), errno_text(-result));
}

void UringEngine::enqueue(std::unique_ptr<Request> request) {
  waiting_.push_back(std::move(request));
  // All requests of one round of the loop share a system call.
  if (!submit_timer_.running()) submit_timer_.start(Duration(0));
}

void UringEngine::prepare(std::unique_ptr<Request> request) {
  io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
  CHECK(entry != nullptr);
  const auto address = reinterpret_cast<uintptr_t>(request->memory.data());
  const auto region = std::ranges::find_if(regions_, [&](const iovec& candidate) {
    return address - reinterpret_cast<uintptr_t>(candidate.iov_base) < candidate.iov_len;
  });
  const bool fixed = region != regions_.end() && request->memory.size() >= kFixedFromBytes &&
                     takes_fixed_buffers(request->fd);
  const int write = fixed ? IORING_OP_WRITE_FIXED : IORING_OP_WRITE;
  const int read = fixed ? IORING_OP_READ_FIXED : IORING_OP_READ;
  io_uring_prep_rw(request->is_write ? write : read, entry, request->fd, request->memory.data(),
                   static_cast<unsigned>(request->memory.size()), request->offset);
  if (fixed) entry->buf_index = static_cast<uint16_t>(region - regions_.begin());
  io_uring_sqe_set_data(entry, request.release());
  ++in_ring_;
}

void UringEngine::submit() {
  while (!waiting_.empty() && in_ring_ < kRingEntries) {
    prepare(std::move(waiting_.front()));
    waiting_.pop_front();
  }
  io_uring_submit(&ring_);
  if (io_uring_sq_ready(&ring_) > 0) submit_timer_.start(kSubmitRetry);
  reap();  // Reads from the page cache are done already.
}

void UringEngine::reap() {
  io_uring_cqe* completion = nullptr;
  while (io_uring_peek_cqe(&ring_, &completion) == 0) {
    const int result = completion->res;
    complete(take(completion), result);
  }
  if (!waiting_.empty() && in_ring_ < kRingEntries && !submit_timer_.running()) {
    submit_timer_.start(Duration(0));
  }
}

std::unique_ptr<UringEngine::Request> UringEngine::take(io_uring_cqe* completion) {
  std::unique_ptr<Request> request(static_cast<Request*>(io_uring_cqe_get_data(completion)));
  io_uring_cqe_seen(&ring_, completion);
  --in_ring_;
  return request;
}

void UringEngine::complete(std::unique_ptr<Request> request, int result) {
  const char* const verb = request->is_write ? "write" : "read";
  if (result == -EINTR) {
    enqueue(std::move(request));
    return;
  }
  if (result < 0) {
    request->done(fail(-result, "cannot {} at offset {}: {}", verb, request->offset, errno_text(-result)));
    return;
  }
  request->memory = request->memory.subspan(result);
  request->offset += result;
  if (request->memory.empty()) {
    request->done({});
    return;
  }
  if (result > 0) {
    enqueue(std::move(request));
    return;
  }
  request->done(request->is_write ? fail(EIO, "the file system took no bytes at offset {}", request->offset)
                                  : fail(ENODATA, "the file ends early, at offset {}", request->offset));
}

}  // namespace

Result<std::unique_ptr<Engine>> create_uring_engine(EventLoop& loop, const EngineSettings& settings) {
  auto engine = std::make_unique<UringEngine>(loop);
  TRY(engine->start(loop, settings));
  return engine;
}

}  // namespace penstock::disk
