#pragma once

// For `penstock doctor`. These calls block, change nothing that stays, and displace no sender's link.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/file_system_kind.h"
#include "base/result.h"
#include "link/address.h"
#include "link/link.h"
#include "send/sender.h"

namespace penstock::send {

constexpr Duration kPeerCheckTimeout = std::chrono::seconds(30);

struct PeerReport {
  link::Transport transport = link::Transport::tcp;
  std::string fallback_reason;
  uint64_t payload_bytes = 0;  ///< Of the message that it has taken.
  uint64_t free_bytes = 0;     ///< In the export.
  std::vector<std::string> missing_protections;
  std::string receiver_id;
  bool allow_browse = false;
  FileSystemKind file_system = FileSystemKind::unknown;
};

/// Connects to `address`, authenticates, sends a full message and checks the export. An error names cause and
/// remedy; its code is link::closed::kRefused (key), link::closed::kVersion, ENXIO (no such export), EPERM
/// (the export does not take this key), or whatever the network or the export's file system said.
Result<PeerReport> check_peer(const Options& options, const link::Address& address,
                              Duration timeout = kPeerCheckTimeout);

/// Fails unless `other` leads to the same storage as `first`, whose receiver it is not.
Result<> check_same_storage(const Options& options, const link::Address& first, const link::Address& other);

}  // namespace penstock::send
