// Feeds the link's decoders, and checks what its transports and its flow control take for granted about
// their results.

#include <algorithm>

#include "link/channel.h"
#include "link/credits.h"

namespace penstock::link {
namespace {

/// Whatever is accepted has exactly one encoding.
template <class T>
void check_round_trip(const Result<T>& decoded, Bytes bytes) {
  if (!decoded) return;
  const auto encoded = encode(*decoded);
  CHECK(std::ranges::equal(encoded, bytes.first(encoded.size())));
}

void check_frame(Bytes bytes) {
  static const std::unique_ptr<BufferPool> pool = std::move(*BufferPool::create(kMinPayloadBytes, 1));
  const Result<Head> head = decode_head(bytes);
  check_round_trip(head, bytes);
  if (!head) return;
  if (check_fit(*head, {})) CHECK(head->frame_bytes() <= kMaxHandshakeBytes);

  Buffer buffer = pool->try_acquire();
  const MutableBytes space = frame_space(buffer);
  if (check_fit(*head, buffer)) CHECK(head->frame_bytes() <= space.size());
  if (bytes.size() > space.size()) return;
  std::ranges::copy(bytes, space.begin());
  if (const Result<IncomingFrame> frame = parse_frame(space.first(bytes.size()), std::move(buffer))) {
    CHECK(frame->records.data() == frame->buffer.payload().data() + head->payload_bytes);
  }
}

/// Terms and then envelopes, as a key holder might send them. It never gets more than a window held.
void check_conversation(Bytes bytes) {
  const Result<Terms> theirs = decode_terms(bytes);
  check_round_trip(theirs, bytes);
  if (!theirs) return;
  const Terms ours{Terms::Step::admitted, false, kMinPayloadBytes, 4, kMinControlCredits};
  Credits credits(ours, *theirs);
  size_t held = 0;
  for (bytes = bytes.subspan(Terms::kBytes);; bytes = bytes.subspan(Envelope::kBytes)) {
    const Result<Envelope> envelope = decode_envelope(bytes);
    check_round_trip(envelope, bytes);
    if (!envelope || !credits.receive(*envelope)) return;
    if (envelope->type == Envelope::Type::message) ++held;
    CHECK(held <= ours.window && credits.messages() <= theirs->window);
    CHECK(envelope->command_bytes <= kMaxCommandBytes + kMessageNumberBytes);
    CHECK(envelope->payload_bytes <= kMaxPayloadBytes);
    if (credits.should_send_control(/*heartbeat_due=*/false)) credits.spend(Envelope::Type::credit);
  }
}

}  // namespace
}  // namespace penstock::link

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const penstock::Bytes bytes = std::as_bytes(std::span(data, size));
  penstock::link::check_frame(bytes);
  penstock::link::check_conversation(bytes);
  return 0;
}
