#include "receive/payload.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/result.h"
#include "base/units.h"
#include "link/link.h"

namespace penstock::receive {

Payload::Payload(link::Message message, size_t& lendable)
    : buffer_(std::move(message.buffer)), block_(message.block) {
  if (message.payload_bytes == 0) return;
  bytes_ = buffer_.payload().first(message.payload_bytes);
  if (lendable > 0) {
    --lendable;
    lender_ = &lendable;
    return;
  }
  constexpr uint64_t kPageBytes = 4 * kKiB;
  copy_.reset(std::aligned_alloc(kPageBytes, round_up(bytes_.size(), kPageBytes)));
  CHECK(copy_ != nullptr);
  std::memcpy(copy_.get(), bytes_.data(), bytes_.size());
  bytes_ = {static_cast<const std::byte*>(copy_.get()), bytes_.size()};
}

Payload::~Payload() {
  if (lender_ != nullptr) ++*lender_;
}

void Payload::leave_window() {
  if (lender_ == nullptr) buffer_ = {};
}

}  // namespace penstock::receive
