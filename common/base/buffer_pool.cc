#include "base/buffer_pool.h"

#include <sys/mman.h>

namespace penstock {

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  Buffer taken(std::move(other));
  swap(taken);
  return *this;
}

Buffer::~Buffer() {
  if (pool_ == nullptr) return;
  if (taker_) {
    taker_(Buffer(pool_, index_));
  } else {
    pool_->give_back(index_);
  }
}

void Buffer::swap(Buffer& other) noexcept {
  std::swap(pool_, other.pool_);
  std::swap(index_, other.index_);
  taker_.swap(other.taker_);
}

MutableBytes Buffer::slot() const {
  return pool_->memory_.subspan(index_ * pool_->slot_bytes_, pool_->slot_bytes_);
}

MutableBytes Buffer::payload() const { return slot().subspan(kHeadroomBytes, pool_->payload_bytes_); }

Result<std::unique_ptr<BufferPool>> BufferPool::create(size_t payload_bytes, size_t count) {
  const size_t slot_bytes =
      Buffer::kHeadroomBytes + round_up(payload_bytes, Buffer::kHeadroomBytes) + Buffer::kTailroomBytes;
  const size_t total_bytes = slot_bytes * count;
  void* const memory =
      ::mmap(nullptr, total_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return fail(ENOMEM, "cannot allocate {} of buffers. Lower their size or number.",
                format_bytes(total_bytes));
  }
  // libfuse forks to run fusermount3, and a copy-on-write fault would move pages from under the adapter.
  ::madvise(memory, total_bytes, MADV_DONTFORK);
  // Fewer pages to pin for each direct write. Only advice: the pool works without.
  ::madvise(memory, total_bytes, MADV_HUGEPAGE);
  return std::unique_ptr<BufferPool>(
      new BufferPool({static_cast<std::byte*>(memory), total_bytes}, payload_bytes, slot_bytes));
}

BufferPool::BufferPool(MutableBytes memory, size_t payload_bytes, size_t slot_bytes)
    : memory_(memory), payload_bytes_(payload_bytes), slot_bytes_(slot_bytes) {
  for (size_t index = count(); index > 0; --index) give_back(index - 1);
}

BufferPool::~BufferPool() {
  CHECK(available() == count());
  ::munmap(memory_.data(), memory_.size());
}

void BufferPool::on_return(std::function<void()> listener) {
  const Lock lock(mutex_);
  on_return_ = std::move(listener);
}

Buffer BufferPool::try_acquire() {
  const Lock lock(mutex_);
  if (free_.empty()) return {};
  const size_t index = free_.back();
  free_.pop_back();
  available_ = free_.size();
  return {this, index};
}

void BufferPool::give_back(size_t index) {
  const Lock lock(mutex_);
  free_.push_back(index);
  available_ = free_.size();
  if (on_return_) on_return_();
}

}  // namespace penstock
