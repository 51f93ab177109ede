#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "link/endpoint.h"

namespace penstock::testing {

/// A key that is the same for the same name.
link::Key test_key(const std::string& name = "default");

/// A network without sockets, with faults that a seed reproduces. Its endpoints run the real handshake,
/// credits and heartbeats. All of them run on one thread, and their loops' clock may be a ManualClock.
/// Listen on and dial "127.0.0.1": only the port counts. It must outlive its endpoints.
class MemoryNetwork {
 public:
  /// May be changed at any time.
  struct Faults {
    /// Each frame takes a random time up to this. Order is kept.
    Duration longest_delay{0};
    /// The chance that a message cuts its connection instead of arriving.
    double cut_chance = 0;
    /// Connections are refused.
    bool unreachable = false;
    /// Nothing arrives, not even the news that the other end is gone, until this is cleared.
    bool stalled = false;
    /// Whoever dials a port that is listed here reaches the other instead, as with a floating address.
    std::map<uint16_t, uint16_t> redirected;
    /// Sees each payload as it arrives, and may damage it.
    std::function<void(MutableBytes payload)> on_payload;
  };

  MemoryNetwork(EventLoop& loop, uint64_t seed);
  /// For endpoints that each name their loop.
  explicit MemoryNetwork(uint64_t seed);
  ~MemoryNetwork();

  /// Settings::transport is ignored, and workers count as strands.
  Result<std::unique_ptr<link::Endpoint>> create_endpoint(const link::Settings& settings, link::Role role,
                                                          std::vector<link::Key> keys = {test_key()});
  /// While `loop` does not run, the endpoint sends nothing and does not learn that a connection has broken.
  Result<std::unique_ptr<link::Endpoint>> create_endpoint(EventLoop& loop, const link::Settings& settings,
                                                          link::Role role,
                                                          std::vector<link::Key> keys = {test_key()});

  Faults& faults();
  /// Breaks every connection, losing what is on its way.
  void cut();
  /// Lets `messages` more arrive, counted over all connections and both directions. The next one cuts its
  /// connection instead. Heartbeats and handshakes do not count.
  void cut_after(size_t messages);
  /// Messages that have arrived so far, counted likewise.
  size_t messages() const;

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace penstock::testing
