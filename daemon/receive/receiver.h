#pragma once

#include <memory>
#include <vector>

#include "base/event_loop.h"
#include "base/result.h"
#include "link/endpoint.h"
#include "link/key.h"
#include "receive/options.h"
#include "receive/status.h"

namespace penstock::receive {

/// Serves exports to senders. Thread-safe.
///
/// Destruction ends the links and waits for the commits that have begun. Temporaries stay, to be resumed.
/// Each request that is outstanding may hold two descriptors, so the process should raise RLIMIT_NOFILE.
class Receiver {
 public:
  /// Runs on a thread of its own, and is listening on return.
  static Result<std::unique_ptr<Receiver>> start(Options options);

  /// Runs on the caller's loop, on whose thread it must be made and destroyed. Options::link and
  /// Options::keys are the endpoint's business. With disk::Method::plain, its time and its threads come from
  /// the loop's Runtime, and no task waits for one that has not begun.
  static Result<std::unique_ptr<Receiver>> attach(EventLoop& loop, link::Endpoint& endpoint, Options options);
  virtual ~Receiver() = default;

  virtual uint16_t port() const = 0;
  /// Never waits for an export's file system.
  virtual ReceiverStatus status() const = 0;
  /// There must be at least one. Links whose key is gone end.
  virtual void set_keys(std::vector<link::Key> keys) = 0;
  /// Accepts the mount under which each export that refuses files for that reason now lies. Waits for the
  /// state directory, but never for an export.
  virtual Result<> acknowledge() = 0;
};

}  // namespace penstock::receive
