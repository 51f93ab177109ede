#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "control/host.h"
#include "spool/api/admin.h"

namespace penstock::control {

/// Answers the request of one connection, on the calling thread. Once `closing` is set it ends promptly.
void serve(Host& host, protocol::FrameSocket& socket, const spool::Caller& caller,
           const std::atomic<bool>& closing, Duration request_timeout);

/// Sends an error if that can be done without waiting.
void refuse(protocol::FrameSocket& socket, const Error& error);

struct ReceivedRequest {
  protocol::Request request;
  std::vector<Fd> descriptors;
};

/// A path in a mount.
struct Place {
  ServedMount* mount = nullptr;
  std::string path;  ///< Relative to its root.
};

/// What the commands share while they serve one connection. For one thread.
class Exchange {
 public:
  /// For a client of a put, a get or a comparison that is walking a slow file system, or is suspended.
  static constexpr Duration kIdleTimeout = std::chrono::hours(1);
  /// How often a long command reports, which is also how it notices that its client has gone.
  static constexpr Duration kReportInterval = std::chrono::milliseconds(200);

  Exchange(Host& host, protocol::FrameSocket& socket, const spool::Caller& caller,
           const std::atomic<bool>& closing)
      : host_(host), socket_(socket), caller_(caller), closing_(closing), mounts_(host.mounts()) {}

  Host& host() { return host_; }
  const spool::Caller& caller() const { return caller_; }
  const std::vector<ServedMount*>& mounts() const { return mounts_; }

  Result<ReceivedRequest> receive(Duration longest);
  bool has_request() { return socket_.readable(Duration()); }
  bool client_has_left() { return socket_.hung_up(); }

  /// Finds the mount by comparing text: the daemon must never look a path up in a mount of its own.
  Result<Place> locate(const std::string& path) const;
  /// The places that the request names, or else the root of every mount.
  Result<std::vector<Place>> scope(const protocol::Request& request) const;
  /// Returns once the mount can be entered, or fails with the cause of a stall that lasts.
  Result<> await_entry(ServedMount& mount);
  /// In each of their mounts, once.
  Result<> await_closes(const std::vector<Place>& places);

  /// The reply that is being put together.
  protocol::Reply& reply() { return reply_; }
  /// Each adds to the reply, after sending it if it is full. `file.path` is relative to `mount`.
  Result<> add_file(const ServedMount& mount, const spool::FileReport& file, uint64_t ticket = 0);
  Result<> add_failure(const ServedMount& mount, const spool::FileReport& file, uint64_t ticket = 0);
  Result<> add_waiting(const ServedMount& mount, const spool::FileReport& barrier);
  void add_obstacles(const ServedMount& mount, const std::vector<std::string>& obstacles);
  /// The mount's obstacles and, once the command has run for a while or is ending, the problems of its spool.
  void add_all_obstacles(ServedMount& mount, bool is_ending = false);
  /// Sends the reply and begins another.
  Result<> flush();
  Result<> finish();

  /// Fails once the server is closing.
  Result<> check_running() const;
  static Failure stopping();

 private:
  struct Problems {
    std::vector<std::string> known;
    Instant next_look;
  };

  Result<> make_room();
  void describe(protocol::File& entry, const ServedMount& mount, const spool::FileReport& file,
                uint64_t ticket);

  Host& host_;
  protocol::FrameSocket& socket_;
  const spool::Caller& caller_;
  const std::atomic<bool>& closing_;
  const std::vector<ServedMount*> mounts_;
  const Instant began_ = steady_time();
  protocol::Reply reply_;
  size_t reply_bytes_ = 0;
  std::map<const ServedMount*, Problems> problems_;
};

Result<> check_whole_mount(const Place& place);

Result<> serve_wait(Exchange& exchange, const protocol::Request& request);
Result<> serve_bench(Exchange& exchange, const protocol::Request& request);
Result<> serve_verify(Exchange& exchange, const protocol::Request& request);
Result<> serve_put(Exchange& exchange, ReceivedRequest first);
Result<> serve_get(Exchange& exchange, ReceivedRequest first);
Result<> serve_compare(Exchange& exchange, const protocol::Request& first);

}  // namespace penstock::control
