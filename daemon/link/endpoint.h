#pragma once

// How links are made. Everything here belongs to the thread of the endpoint's event loop unless it says
// otherwise. No handler is called from inside a call to the object that it serves, and any may destroy it.

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/address.h"
#include "link/key.h"
#include "link/link.h"
#include "link/settings.h"

namespace penstock::link {

/// Any thread may read it.
using ByteMeter = std::shared_ptr<std::atomic<uint64_t>>;

/// One of a dialer's addresses, and how it does.
struct Way {
  enum class State {
    unused,
    in_use,          ///< It has strands of the link.
    other_receiver,  ///< It works, but leads to another process than the link does.
    paused,          ///< It has failed. It is tried again later, and for a new link after the others.
  };

  Address address;
  State state = State::unused;
  size_t strands = 0;
  std::string problem;   ///< Its latest failure, unless it has worked since.
  ByteMeter sent_bytes;  ///< Of payload.
};

/// Makes a link for each connect() or reconnect(), to the first of its addresses that answers. The link is
/// then striped over all those that lead to the same listener.
class Dialer {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    /// The link does not depend on the dialer, which goes on adding strands until its next call.
    virtual void on_link(std::unique_ptr<Link> link) = 0;
    /// Why there is no link yet. The dialer goes on trying; after closed::kBusy it keeps its place in line.
    virtual void on_dial_failed(Error cause) = 0;
    virtual void on_ways_changed() {}
  };

  virtual ~Dialer() = default;

  /// Starts trying at once. Does nothing if it is trying already.
  virtual void connect() = 0;
  /// The same after the link has failed, whose addresses then come last. It waits out a backoff first, which
  /// grows while links keep failing early.
  virtual void reconnect(const Error& cause) = 0;
  /// Cuts a backoff short. Does nothing while idle.
  virtual void try_now() = 0;
  /// Stops trying, and forgets the latest link.
  virtual void cancel() = 0;

  /// Why the latest link is not RDMA under TransportChoice::automatic; otherwise empty.
  virtual std::string fallback_reason() const = 0;
  virtual const std::vector<Way>& ways() const = 0;
  /// The address at which the latest link began.
  virtual const Address& lead() const = 0;
};

/// Accepts links. A peer gets a window only after it has proved its key, first come, first served.
class Listener {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    /// The link does not depend on the listener. Its window is free again once it has ended and all the
    /// buffers of its messages are dropped.
    virtual void on_link(std::unique_ptr<Link> link) = 0;
    /// One more peer has found no free window: time to have links yield.
    virtual void on_waiting() = 0;
  };

  virtual ~Listener() = default;

  /// Authenticated peers in line for a window.
  virtual size_t waiting() const = 0;
  /// The port in use, also when port 0 was asked for.
  virtual uint16_t port() const = 0;
  /// Why RDMA is wanted but not being served just now; otherwise empty. The listener keeps trying.
  virtual std::string rdma_problem() const = 0;
};

/// Totals since the endpoint was made.
struct Counters {
  uint64_t links = 0;
  uint64_t reconnects = 0;     ///< Links made by Dialer::reconnect().
  uint64_t dial_failures = 0;  ///< Attempts that made no link.
  uint64_t refused_peers = 0;  ///< Incoming connections that ended before they proved a key.
  /// RDMA work requests that failed, by a status such as "retry_exc_err" or "wr_flush_err".
  std::map<std::string, uint64_t> completion_errors;
};

/// Buffers, keys and transports. It must outlive its dialers, listeners, links and buffers. Destroying it
/// ends goodbyes that are still under way and waits until the adapter has let go of its memory.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// For the payload of outgoing messages. Its on_return() is the caller's to use.
  virtual BufferPool& send_pool() = 0;
  /// Where incoming messages land, for registering with io_uring. Only the endpoint acquires from it.
  virtual const BufferPool& receive_pool() const = 0;

  /// For Role::sending, with 1 to kMaxWorkers addresses. Names are resolved at each attempt, off the loop.
  virtual std::unique_ptr<Dialer> dial(std::vector<Address> addresses, Dialer::Handler& handler) = 0;
  /// For Role::receiving, one at a time. Blocks while it resolves a name.
  virtual Result<std::unique_ptr<Listener>> listen(const Address& address, Listener::Handler& handler) = 0;

  virtual const Settings& settings() const = 0;

  /// Dialers use the first key, listeners accept any; there must be one. An accepted link whose key is no
  /// longer among them ends with closed::kRefused.
  virtual void set_keys(std::vector<Key> keys) = 0;

  /// Any thread may call this.
  virtual Counters counters() const = 0;
};

/// Fails if the settings are invalid, or demand RDMA where there is no device or too little locked memory.
/// It may be called before the loop's thread starts.
Result<std::unique_ptr<Endpoint>> create_endpoint(EventLoop& loop, const Settings& settings, Role role,
                                                  std::vector<Key> keys);

}  // namespace penstock::link
