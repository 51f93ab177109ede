#include "link/frame.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "link/channel.h"

namespace penstock::link {
namespace {

constexpr uint32_t kMagic = 0x4B534E50;  // "PNSK"

/// The fields one after another, each as wide as its type.
template <class... Fields>
auto pack(Fields... fields) {
  std::array<std::byte, (sizeof(Fields) + ...)> bytes;
  size_t at = 0;
  const auto put = [&](uint64_t value, size_t width) {
    for (size_t i = 0; i < width; ++i) bytes[at++] = static_cast<std::byte>(value >> (8 * i));
  };
  (put(static_cast<uint64_t>(fields), sizeof(Fields)), ...);
  return bytes;
}

/// The reverse. False if `bytes` is too short.
template <class... Fields>
bool unpack(Bytes bytes, Fields&... fields) {
  if (bytes.size() < (sizeof(Fields) + ...)) return false;
  size_t at = 0;
  const auto take = [&](size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) value |= std::to_integer<uint64_t>(bytes[at++]) << (8 * i);
    return value;
  };
  ((fields = static_cast<Fields>(take(sizeof(Fields)))), ...);
  return true;
}

Result<> check_version(uint16_t version) {
  if (version == kProtocolVersion) return {};
  return fail(closed::kVersion,
              "the peer speaks version {} of the link protocol, and this end version {}. Upgrade the older.",
              version, kProtocolVersion);
}

}  // namespace

Failure violation(std::string_view what) {
  return fail(EPROTO, "the peer broke the link protocol: it sent {}", what);
}

std::array<std::byte, kHeadBytes> encode(const Head& head) {
  return pack(kMagic, kProtocolVersion, head.kind, uint8_t{0}, head.payload_bytes, head.record_bytes);
}

std::array<std::byte, Terms::kBytes> encode(const Terms& terms) {
  return pack(kProtocolVersion, terms.step, terms.encrypt, terms.payload_bytes, terms.window,
              terms.control_credits);
}

std::array<std::byte, Striping::kBytes> encode(const Striping& striping) {
  return pack(striping.purpose, striping.strands, striping.buffers, striping.link.listener,
              striping.link.number);
}

std::array<std::byte, kMessageNumberBytes> encode_message_number(uint64_t number) { return pack(number); }

std::array<std::byte, Envelope::kBytes> encode(const Envelope& envelope) {
  return pack(envelope.type, envelope.message_credits, envelope.control_credits, envelope.payload_bytes,
              envelope.command_bytes);
}

Result<Head> decode_head(Bytes bytes) {
  Head head;
  uint32_t magic = 0;
  uint16_t version = 0;
  uint8_t reserved = 0;
  if (!unpack(bytes, magic, version, head.kind, reserved, head.payload_bytes, head.record_bytes) ||
      magic != kMagic) {
    return fail(EPROTO, "the peer does not speak Penstock's protocol. Check the address and the port.");
  }
  TRY(check_version(version));
  if (head.kind < FrameKind::handshake || head.kind > FrameKind::session || reserved != 0) {
    return violation("an unknown kind of frame");
  }
  const bool fits = head.kind == FrameKind::session
                        ? head.payload_bytes <= kMaxPayloadBytes && head.record_bytes <= kMaxRecordBytes
                        : head.payload_bytes == 0 && head.frame_bytes() <= kMaxHandshakeBytes;
  if (!fits) return violation("an oversized frame");
  if (head.record_bytes == 0) return violation("an empty frame");
  return head;
}

Result<Terms> decode_terms(Bytes bytes) {
  Terms terms;
  uint16_t version = 0;
  uint8_t encrypt = 0;
  if (!unpack(bytes, version, terms.step, encrypt, terms.payload_bytes, terms.window,
              terms.control_credits)) {
    return violation("incomplete terms");
  }
  TRY(check_version(version));
  terms.encrypt = encrypt == 1;
  if (terms.step < Terms::Step::request || terms.step > Terms::Step::admitted || encrypt > 1 ||
      !std::has_single_bit(terms.payload_bytes) || terms.payload_bytes < kMinPayloadBytes ||
      terms.payload_bytes > kMaxPayloadBytes || terms.window == 0 || terms.window > kMaxWindow ||
      terms.control_credits < kMinControlCredits || terms.control_credits > kMaxWindow) {
    return violation("impossible terms");
  }
  return terms;
}

Result<Striping> decode_striping(Bytes bytes) {
  Striping striping;
  if (!unpack(bytes, striping.purpose, striping.strands, striping.buffers, striping.link.listener,
              striping.link.number)) {
    return violation("incomplete terms");
  }
  if (striping.purpose < Striping::Purpose::new_link || striping.purpose > Striping::Purpose::no_room ||
      striping.strands == 0 || striping.strands > kMaxStrands ||
      striping.buffers < striping.strands * kLeastStrandBuffers) {
    return violation("impossible terms");
  }
  return striping;
}

// With a window of one, a strand would lie idle while its message is written.
uint16_t window_of_strand(size_t window, size_t buffers, size_t strands) {
  const size_t share = std::max(round_up(window, strands) / strands, std::min<size_t>(window, 2));
  return static_cast<uint16_t>(std::min(share, buffers / strands - kMinControlCredits));
}

std::optional<uint64_t> take_message_number(std::string& commands) {
  uint64_t number = 0;
  if (commands.size() < kMessageNumberBytes) return std::nullopt;
  unpack(bytes_of(commands).last(kMessageNumberBytes), number);
  commands.resize(commands.size() - kMessageNumberBytes);
  return number;
}

Result<Envelope> decode_envelope(Bytes bytes) {
  Envelope envelope;
  if (!unpack(bytes, envelope.type, envelope.message_credits, envelope.control_credits,
              envelope.payload_bytes, envelope.command_bytes)) {
    return violation("an incomplete envelope");
  }
  if (envelope.type < Envelope::Type::message || envelope.type > Envelope::Type::goodbye) {
    return violation("an unknown type of envelope");
  }
  const bool fits = envelope.type == Envelope::Type::message
                        ? envelope.payload_bytes <= kMaxPayloadBytes &&
                              envelope.command_bytes <= kMaxCommandBytes + kMessageNumberBytes
                        : envelope.payload_bytes == 0 && envelope.command_bytes == 0;
  if (!fits) return violation("an oversized message");
  return envelope;
}

Result<> check_fit(const Head& head, const Buffer& buffer) {
  if ((head.kind == FrameKind::session) != static_cast<bool>(buffer)) return violation("a frame out of turn");
  if (buffer && head.payload_bytes > buffer.payload().size()) return violation("an oversized frame");
  return {};
}

Result<IncomingFrame> parse_frame(Bytes bytes, Buffer buffer) {
  const Head head = TRY(decode_head(bytes));
  TRY(check_fit(head, buffer));
  if (head.frame_bytes() != bytes.size()) return violation("a frame of another length than its head gives");
  return IncomingFrame{head, std::move(buffer), bytes.last(head.record_bytes)};
}

}  // namespace penstock::link
