#include "spool/content/blob_stock.h"

#include <utility>

namespace penstock::spool {
namespace {

/// Each holds a descriptor. The stock is filled once this many files have come without a pause.
constexpr size_t kSpares = 32;
constexpr Duration kPause = std::chrono::milliseconds(500);

}  // namespace

BlobStock::~BlobStock() {
  maker_.reset();
  discard(spares_);
}

Result<BlobStock::Blob> BlobStock::take() {
  Lock lock(mutex_);
  const Instant now = runtime_.now();
  streak_ = now - last_taken_ < kPause ? streak_ + 1 : 1;
  last_taken_ = now;
  if (streak_ >= kSpares && spares_.size() <= kSpares / 2 && !refilling_) {
    refilling_ = true;
    maker_->submit([this] { refill(); });
  }
  if (spares_.empty()) {
    lock.unlock();
    return make();
  }
  Blob blob = std::move(spares_.front());
  spares_.pop_front();
  return blob;
}

bool BlobStock::trim() {
  Lock lock(mutex_);
  if (refilling_ || runtime_.now() - last_taken_ < kPause) return refilling_ || !spares_.empty();
  const std::deque<Blob> unwanted = std::exchange(spares_, {});
  lock.unlock();
  discard(unwanted);
  return false;
}

Result<BlobStock::Blob> BlobStock::make() {
  const Id id = ids_.next();
  return Blob{id, TRY(blobs_.create(id))};
}

// A failure is left for take() to meet and report.
void BlobStock::refill() {
  for (bool more = true; more;) {
    Result<Blob> blob = make();
    const Lock lock(mutex_);
    if (blob) spares_.push_back(std::move(*blob));
    more = refilling_ = blob && spares_.size() < kSpares;
  }
}

void BlobStock::discard(const std::deque<Blob>& blobs) const {
  for (const Blob& blob : blobs) blobs_.unlink(blob.id);
}

}  // namespace penstock::spool
