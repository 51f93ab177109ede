#pragma once

#include <memory>

#include "base/event_loop.h"
#include "base/result.h"
#include "spool/api/options.h"

namespace penstock::spool {

class Admin;
class FileSystem;
class Outbox;

/// The staging area of one mount, with a face for each of its three users.
class Spool {
 public:
  /// Creates or recovers the spool. Fails with EBUSY if another daemon has it.
  static Result<std::unique_ptr<Spool>> open(Options options);

  /// The same, but with no thread of its own: it moves its queue on `loop`, whose runtime it uses. Destroy it
  /// on the loop's thread.
  static Result<std::unique_ptr<Spool>> attach(EventLoop& loop, Options options);

  /// Tells whether open() would refuse what the spool holds, and changes nothing. It can judge only a spool
  /// that was closed.
  static Result<> check(const Options& options);

  /// Makes all that is staged durable and records a clean stop. Destroy the mount and the sender first.
  virtual ~Spool() = default;

  virtual FileSystem& file_system() = 0;
  virtual Outbox& outbox() = 0;
  virtual Admin& admin() = 0;
};

}  // namespace penstock::spool
