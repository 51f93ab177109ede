#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "receive/status.h"
#include "send/sender.h"
#include "spool/api/admin.h"

namespace penstock::control {

/// A spool's summary, and its age.
struct Figures {
  spool::Summary summary;
  int64_t taken_ns = 0;   ///< 0 if none has ever been had, in which case the zeros mean nothing.
  bool is_stale = false;  ///< It could not be refreshed, as one of its problems says.
};

struct MountSnapshot {
  std::string path;
  std::string to;
  link::TransportChoice wanted_transport = link::TransportChoice::automatic;
  spool::Summary spool;   ///< As far as the caller may see.
  bool is_stale = false;  ///< This and the next are those of Figures.
  int64_t figures_taken_ns = 0;
  bool is_stalled = false;
  send::SenderStatus sender;
  uint64_t bytes_per_second = 0;
  std::vector<std::string> obstacles;  ///< As ServedMount::obstacles().
};

struct ReceiverSnapshot {
  std::string listen;
  link::TransportChoice wanted_transport = link::TransportChoice::automatic;
  receive::ReceiverStatus status;
  uint64_t bytes_per_second = 0;
  std::vector<uint64_t> sender_bytes_per_second;  ///< One for each of `status.senders`.
};

/// The daemon at one moment, from which both status and metrics are written.
struct Snapshot {
  int64_t taken_ns = 0;
  int64_t started_ns = 0;
  bool draining = false;
  std::string config_file;
  std::vector<std::string> problems;  ///< Of the daemon as a whole, each with its remedy.
  std::vector<MountSnapshot> mounts;
  std::optional<ReceiverSnapshot> receiver;
};

/// The document of `penstock status --json`. Its fields may be added to, never renamed.
std::string status_json(const Snapshot& snapshot);

/// The Prometheus text format. Likewise.
std::string metrics_text(const Snapshot& snapshot);

/// One line, for `systemctl status`.
std::string status_line(const Snapshot& snapshot);

/// Everything that needs a person's attention, with cause and remedy.
std::vector<std::string> all_problems(const Snapshot& snapshot);

/// The files that are closed and on their way: queued, sending or blocked.
spool::FileCount backlog_of(const spool::Summary& summary);

std::string_view transport_name(link::Transport transport);

}  // namespace penstock::control
