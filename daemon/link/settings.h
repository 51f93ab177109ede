#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/clock.h"
#include "base/numa.h"
#include "base/result.h"
#include "link/link.h"

namespace penstock::link {

enum class TransportChoice {
  automatic,  ///< RDMA if it connects, else TCP.
  rdma,       ///< Never falls back.
  tcp,
};

struct Timeouts {
  /// For one transport to reach one address. Unanswered, rdma_cm would try for over a minute.
  Duration connect = std::chrono::seconds(5);
  /// For a connected peer to prove that it holds a key.
  Duration handshake = std::chrono::seconds(5);
  Duration heartbeat = std::chrono::seconds(1);
  /// A link ends when nothing has arrived for this long.
  Duration silence = std::chrono::seconds(10);
  /// The pause between attempts doubles from the first to the longest, less a random part of up to half.
  Duration first_backoff = std::chrono::milliseconds(100);
  Duration longest_backoff = std::chrono::seconds(5);
};

constexpr size_t kMaxWorkers = 64;

/// Half of the processors, since the disk's work needs the others; and no more than a fast adapter needs.
size_t default_workers();

/// Two ends need not agree on any of these, as long as they have a transport in common.
struct Settings {
  TransportChoice transport = TransportChoice::automatic;
  /// Payload of one buffer, at least 4 KiB. Rounded down to a power of two and to kMaxPayloadBytes.
  uint64_t buffer_bytes = kMaxPayloadBytes;
  /// Messages that one sender may have on their way to a receiver, 1 to 256.
  size_t window = 16;
  /// Links that a receiver serves at once, 1 to 256. Each has its own window; other senders wait their turn.
  size_t links = 4;
  /// Threads that move frames, 1 to kMaxWorkers. With 1, that is the thread of the endpoint's loop.
  size_t workers = 1;
  /// A link is to have at least this many strands, however few the workers: one for each address, say.
  size_t strands = 1;
  /// Where workers and pools belong.
  NumaNodes numa_nodes;
  /// Send payload through TLS too. A link encrypts if either end asks for it.
  bool encrypt = false;
  /// The IP type of service of RDMA packets, which picks the traffic class on RoCE.
  uint8_t traffic_class = 0;
  Timeouts timeouts;
};

/// Refuses settings that cannot work, with the range that can.
Result<> validate(const Settings& settings);

/// A sending endpoint dials one peer; a receiving one listens. Messages flow both ways on either's links:
/// the role decides which way gets the large window.
enum class Role { sending, receiving };

/// The memory in the pools of one endpoint.
uint64_t pool_bytes(const Settings& settings, Role role);

}  // namespace penstock::link
