#pragma once

#include <memory>
#include <string>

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

  /// Changes Options::limit_bytes, and never waits. What the spool holds beyond a lower limit stays.
  virtual void set_limit(uint64_t bytes) = 0;
  /// Fails as open() would with this as Options::destination.
  virtual Result<> check_destination(const std::string& destination) = 0;
  /// The same, and otherwise changes it. The sender must have no link meanwhile.
  virtual Result<> set_destination(const std::string& destination) = 0;
};

}  // namespace penstock::spool
