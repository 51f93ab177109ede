#pragma once

#include <cstdlib>
#include <memory>
#include <optional>

#include "base/buffer_pool.h"
#include "base/digest.h"
#include "base/fd.h"
#include "link/link.h"

namespace penstock::receive {

/// The payload of a received message, with the buffer that stands for its credit.
///
/// A buffer that is lent to a write cannot be taken back, and links get their windows from the same pool. So
/// that exports that hang cannot hold every window, only so many are lent, and other payloads are copied.
/// It belongs to the receiver's loop, though any thread may read bytes().
class Payload {
 public:
  /// `lendable` counts the buffers that may still be lent, and must outlive this.
  Payload(link::Message message, size_t& lendable);
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;
  ~Payload();

  /// They start on a page boundary.
  Bytes bytes() const { return bytes_; }
  /// As in link::Message.
  const std::optional<HashedBlock>& block() const { return block_; }

  /// The link has ended, so the credit means nothing: returns the buffer to the pool unless it is lent.
  void leave_window();

 private:
  Buffer buffer_;
  const std::optional<HashedBlock> block_;
  size_t* lender_ = nullptr;
  std::unique_ptr<void, decltype(&std::free)> copy_{nullptr, &std::free};
  Bytes bytes_;
};

/// Keeps a message's credit until the last command that needs its payload is done.
using SharedPayload = std::shared_ptr<const Payload>;

}  // namespace penstock::receive
