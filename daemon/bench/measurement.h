#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "base/sparse.h"
#include "link/link.h"
#include "send/sender.h"

namespace penstock::bench {

/// Rates are in bytes per second.
struct Measurement {
  uint64_t size_bytes = 0;
  std::string address;  ///< At which the link began.
  link::Transport transport = link::Transport::tcp;
  std::string fallback_reason;
  size_t connections = 0;
  size_t idle_addresses = 0;  ///< That are paused, or have found no room in the link.
  uint64_t message_bytes = link::kMaxPayloadBytes;
  uint64_t window_bytes = 0;  ///< What the receiver lets be on its way.

  uint64_t link_rate = 0;  ///< From memory to memory, with the receiver's hashing.
  uint64_t source_write_rate = 0;
  uint64_t source_read_rate = 0;
  uint64_t destination_rate = 0;  ///< Written and synced by the receiver, with no link.
  uint64_t whole_rate = 0;        ///< A `put` of a file that is not cached, until it is synced.
};

/// Moves `size_bytes` through each part of a mount's path, and then through all of it. It uses links of its
/// own, beside the mount's, and leaves no file behind at either end. Blocks; `go_on` is asked from several
/// threads.
Result<Measurement> measure(const send::Options& options, const std::string& spool_directory,
                            uint64_t size_bytes, const GoOn& go_on);

}  // namespace penstock::bench
