#pragma once

// The bytes of the link protocol (docs/internals/link.md). Pure functions; a decoder accepts any input.
//
// A frame is [head][payload][TLS records]. Numbers are little-endian.

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/buffer_pool.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"
#include "link/link.h"

namespace penstock::link {

constexpr uint16_t kProtocolVersion = 1;

constexpr size_t kMinPayloadBytes = 4 * kKiB;
constexpr size_t kMaxWindow = 256;

/// The fewest credits for control frames that neither deadlock nor answer each other for ever: one is kept
/// for returning credits, and a single one that is owed does not call for a frame of its own.
constexpr size_t kMinControlCredits = 3;

/// A strand needs a buffer for one message besides.
constexpr size_t kLeastStrandBuffers = kMinControlCredits + 1;
constexpr size_t kMaxStrands = 64;
static_assert(kMaxWindow + kMaxStrands <= kMaxHeldMessages);
/// Behind the commands of each message, on a link with room for several strands.
constexpr size_t kMessageNumberBytes = 8;

constexpr size_t kHeadBytes = 16;
/// Room for the commands, the envelope, and what TLS adds to those and to an encrypted payload.
constexpr size_t kMaxRecordBytes = kMaxCommandBytes + 4 * kKiB;
/// All that a peer can make us hold before it has proved a key.
constexpr size_t kMaxHandshakeBytes = 4 * kKiB;

static_assert(kHeadBytes <= Buffer::kHeadroomBytes && kMaxRecordBytes <= Buffer::kTailroomBytes);

enum class FrameKind : uint8_t {
  handshake = 1,  ///< TLS handshake records and Terms. No payload.
  refusal = 2,    ///< One Refusal byte in place of records, outside TLS.
  session = 3,    ///< Its records begin with an Envelope.
};

enum class Refusal : uint8_t { key = 1, version = 2, busy = 3 };

/// Outside TLS, so it is trusted only to say where the frame ends.
struct Head {
  FrameKind kind = FrameKind::session;
  uint32_t payload_bytes = 0;
  uint32_t record_bytes = 0;

  size_t frame_bytes() const { return kHeadBytes + payload_bytes + record_bytes; }
  bool operator==(const Head&) const = default;
};

/// What one end offers, inside TLS.
struct Terms {
  enum class Step : uint8_t {
    request = 1,   ///< The dialer asks for a window.
    queued = 2,    ///< The listener has none yet: ask again.
    admitted = 3,  ///< The listener's window is ready.
  };
  static constexpr size_t kBytes = 12;

  Step step = Step::request;
  bool encrypt = false;
  uint32_t payload_bytes = 0;    ///< The most that this end can take or send in one message.
  uint16_t window = 0;           ///< Messages that this end can hold.
  uint16_t control_credits = 0;  ///< Control frames that it can hold besides.
  bool operator==(const Terms&) const = default;
};

/// By this, a further connection joins a link. Both parts are random.
struct LinkId {
  uint64_t listener = 0;  ///< The same for all links of one listener.
  uint64_t number = 0;
  auto operator<=>(const LinkId&) const = default;
};

/// Follows the Terms, if both ends have said in the TLS handshake that they know of it.
struct Striping {
  enum class Purpose : uint8_t {
    new_link = 1,
    join = 2,
    other_listener = 3,  ///< In answer to a join, as is the next.
    no_room = 4,
  };
  static constexpr size_t kBytes = 20;

  Purpose purpose = Purpose::new_link;
  uint8_t strands = 1;   ///< That the link has room for. A dialer says how many it would like.
  uint16_t buffers = 0;  ///< That this end has for a link, with all its strands.
  LinkId link;
  bool operator==(const Striping&) const = default;
};

/// The window of one among `strands`, at an end whose link would have `window` with a single one.
uint16_t window_of_strand(size_t window, size_t buffers, size_t strands);

/// The start of a session frame's plaintext.
struct Envelope {
  enum class Type : uint8_t {
    message = 1,  ///< Spends a message credit. The others spend a control credit.
    credit = 2,   ///< Carries only credits, perhaps none, and serves as the heartbeat.
    goodbye = 3,
  };
  static constexpr size_t kBytes = 13;

  Type type = Type::credit;
  uint16_t message_credits = 0;  ///< Returned to the peer.
  uint16_t control_credits = 0;
  uint32_t payload_bytes = 0;  ///< Must equal the head's.
  uint32_t command_bytes = 0;
  bool operator==(const Envelope&) const = default;
};

std::array<std::byte, kHeadBytes> encode(const Head& head);
std::array<std::byte, Terms::kBytes> encode(const Terms& terms);
std::array<std::byte, Striping::kBytes> encode(const Striping& striping);
std::array<std::byte, Envelope::kBytes> encode(const Envelope& envelope);
std::array<std::byte, kMessageNumberBytes> encode_message_number(uint64_t number);

/// Each reads from the start of `bytes` and checks every limit that does not depend on the link.
/// Errors are closed::kVersion or EPROTO.
Result<Head> decode_head(Bytes bytes);
Result<Terms> decode_terms(Bytes bytes);
Result<Striping> decode_striping(Bytes bytes);
Result<Envelope> decode_envelope(Bytes bytes);

/// Cuts it off the end of `commands`.
std::optional<uint64_t> take_message_number(std::string& commands);

/// The error for a peer that broke the protocol by sending `what`.
Failure violation(std::string_view what);

}  // namespace penstock::link
