#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/numa.h"
#include "disk/engine.h"
#include "link/endpoint.h"
#include "link/link.h"

namespace penstock::receive {

/// A sender that has a link now. Texts are printable, and the counts are for that link.
struct LinkedSender {
  std::string node;  ///< The host name that it gave.
  std::string address;
  std::string spool_id;  ///< In hexadecimal.
  std::string key_name;
  std::string export_name;
  link::Transport transport = link::Transport::tcp;
  int64_t connected_at_ns = 0;
  uint64_t received_bytes = 0;
  uint64_t commits = 0;
  std::vector<std::string> missing_protections;  ///< Because it is of an older release.
};

struct ExportStatus {
  std::string name;
  std::string path;
  std::optional<uint64_t> free_bytes;  ///< At most a few seconds old. Absent if the directory is unusable.
  std::string problem;                 ///< Why it is unusable or stalled; or empty.
};

/// Time from the end of a file to its answer.
struct Latencies {
  static constexpr std::array<double, 9> kBoundsSeconds{0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 30};
  /// Commits that took at most the bound of the same index. Cumulative, as Prometheus wants it.
  std::array<uint64_t, kBoundsSeconds.size()> counts{};
  double sum_seconds = 0;
};

struct ReceiverStatus {
  std::vector<LinkedSender> senders;
  size_t waiting_senders = 0;  ///< In line for a window.
  std::vector<ExportStatus> exports;
  std::string rdma_problem;  ///< Why RDMA is wanted but not served; or empty.
  disk::EngineInfo disk;
  size_t workers = 1;
  NumaNodes numa_nodes;

  uint64_t received_bytes = 0;  ///< Payload.
  uint64_t fetched_bytes = 0;   ///< Payload sent back.
  uint64_t commits = 0;         ///< Files published.
  uint64_t committed_bytes = 0;
  Latencies commit_latency;  ///< Of `commits` files.
  uint64_t refusals = 0;     ///< Of operations and of senders.
  std::string last_refusal;  ///< Printable, but it may name any user's file.
  link::Counters link;
  size_t buffers = 0;  ///< In the send pool, which serves fetches.
  size_t free_buffers = 0;
  size_t held_buffers = 0;  ///< Received ones that wait for the disk.
};

}  // namespace penstock::receive
