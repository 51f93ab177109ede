#include "spool/store/blob_stock.h"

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
  std::unique_lock lock(mutex_);
  const Instant now = steady_time();
  streak_ = now - std::exchange(last_taken_, now) < kPause ? streak_ + 1 : 1;
  if (streak_ >= kSpares && spares_.size() <= kSpares / 2 && !std::exchange(refilling_, true)) {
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
  std::unique_lock lock(mutex_);
  if (refilling_ || steady_time() - last_taken_ < kPause) return refilling_ || !spares_.empty();
  const std::deque<Blob> unwanted = std::exchange(spares_, {});
  lock.unlock();
  discard(unwanted);
  return false;
}

Result<BlobStock::Blob> BlobStock::make() {
  const Id id = ledger_.next_id();
  return Blob{id, TRY(store_.create_blob(id))};
}

// A failure is left for take() to meet and report.
void BlobStock::refill() {
  for (bool more = true; more;) {
    Result<Blob> blob = make();
    const std::lock_guard lock(mutex_);
    if (blob) spares_.push_back(std::move(*blob));
    more = refilling_ = blob && spares_.size() < kSpares;
  }
}

void BlobStock::discard(const std::deque<Blob>& blobs) const {
  for (const Blob& blob : blobs) store_.unlink_blob(blob.id);
}

}  // namespace penstock::spool
