#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/numa.h"
#include "base/result.h"
#include "base/task.h"
#include "disk/engine.h"
#include "link/address.h"
#include "link/endpoint.h"
#include "link/key.h"
#include "link/link.h"
#include "link/settings.h"
#include "spool/api/outbox.h"

namespace penstock::send {

struct Options {
  std::vector<link::Address> peers;  ///< Ways to the same storage, in order of preference.
  std::string export_name;
  std::string subdirectory;  ///< Inside the export, as in base/path.h; made when first needed.
  link::Settings link;
  std::vector<link::Key> keys;  ///< The first is used.
  disk::Method disk = disk::Method::io_uring;
  uint64_t rate_limit_bytes_per_second = 0;  ///< Of payload. 0: none.
  /// The link closes after this long without work, which frees its window at the receiver.
  Duration idle_timeout = std::chrono::seconds(30);
};

struct AddressStatus {
  link::Way way;
  std::string refusal;  ///< Why files would not go there although it answers, with the remedy; or empty.

  bool is_failing() const { return way.state == link::Way::State::paused || !refusal.empty(); }
};

struct SenderStatus {
  /// Of the open link, or else of the last one. Absent if there never was one or the last attempt failed.
  std::optional<link::Transport> transport;
  std::string fallback_reason;  ///< Why the transport is not RDMA, if that was tried.
  bool connected = false;
  std::string problem;        ///< With the peer or a put's source: cause and remedy. Empty if there is none.
  bool peer_failing = false;  ///< Whether the peer has a part in `problem`.
  std::vector<std::string> missing_protections;  ///< Because the latest peer is of an older release.
  std::vector<AddressStatus> addresses;
  disk::EngineInfo disk;
  size_t workers = 1;
  NumaNodes numa_nodes;
  uint64_t rate_limit_bytes_per_second = 0;

  uint64_t sent_bytes = 0;     ///< Payload put on the wire, repeats included.
  uint64_t fetched_bytes = 0;  ///< Payload received.
  uint64_t reconnects = 0;     ///< Links made after one broke.
  uint64_t mismatches = 0;     ///< Files that arrived with a wrong digest.
  link::Counters link;
  size_t buffers = 0;  ///< In the send pool.
  size_t free_buffers = 0;
};

/// Carries the operations of one outbox to one export. It connects once at its start even without work, so
/// that status() can tell how the peer is. Thread-safe.
///
/// Destruction does not drain: it finishes the operations that are out as `interrupted`. The outbox must
/// outlive it.
class Sender {
 public:
  /// Runs on a thread of its own. Fails only for a fault on this node, never because of the peer.
  static Result<std::unique_ptr<Sender>> start(Options options, spool::Outbox& outbox);

  /// Runs on the caller's loop, on whose thread it must be made and destroyed. Options::link and
  /// Options::keys are the endpoint's business. No source of a `put` may hang when it is destroyed.
  static Result<std::unique_ptr<Sender>> attach(EventLoop& loop, link::Endpoint& endpoint, Options options,
                                                spool::Outbox& outbox);
  virtual ~Sender() = default;

  virtual SenderStatus status() const = 0;
  virtual void set_rate_limit(uint64_t bytes_per_second) = 0;
  /// Takes effect with the next link. There must be at least one.
  virtual void set_keys(std::vector<link::Key> keys) = 0;

  /// Ends the link as if it had broken, and makes no other until connect_to(). Then it runs `on_done`, on its
  /// own thread.
  virtual void disconnect(Task on_done) = 0;
  /// After disconnect(). It takes peers, export and subdirectory from `target`, which check_target() has
  /// passed.
  virtual void connect_to(Options target) = 0;
};

/// Fails if no receiver would take the subdirectory.
Result<> check_target(const Options& options);

}  // namespace penstock::send
