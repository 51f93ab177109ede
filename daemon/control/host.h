#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "base/sparse.h"
#include "bench/diagnosis.h"
#include "control/snapshot.h"
#include "spool/api/admin.h"

namespace penstock::control {

class Exchange;
struct ReceivedRequest;

/// A spool that does not answer.
struct Stall {
  std::string cause;        ///< With the remedy.
  bool bars_entry = false;  ///< A request to the mount, or a call of its Admin, would get stuck.
  bool is_lasting = false;  ///< Too long to be explained by load. Only then may it fail a command.
};

/// One mount as the control socket sees it. Thread-safe.
class ServedMount {
 public:
  virtual ~ServedMount() = default;

  /// Absolute and canonical.
  virtual const std::string& path() const = 0;
  virtual dev_t device() const = 0;
  virtual const std::vector<std::string>& hold_patterns() const = 0;
  virtual const std::vector<std::string>& marker_patterns() const = 0;
  virtual spool::Admin& admin() = 0;
  /// Returns once every file that was closed before the call has reached the spool.
  virtual Result<> await_closes() = 0;
  /// Fails if the mount covers files that were written while it was away, and that will never be sent.
  virtual Result<> check_hides_nothing() const = 0;
  /// Why nothing is being delivered just now, with the remedy: the peer is away, sending is paused, or the
  /// spool is stalled.
  virtual std::vector<std::string> obstacles() = 0;
  /// Unlike admin() and await_closes(), these two return within seconds whatever the spool does.
  virtual std::optional<Stall> stall() = 0;
  virtual Figures figures(const spool::Caller& caller) = 0;

  /// Blocks for as long as it takes, or until `go_on`, which any thread may ask, says no.
  virtual Result<bench::Report> bench(uint64_t size_bytes, const GoOn& go_on) = 0;

  /// The same as stall() and figures(), for the repeated reports of long commands, which may share one
  /// answer. A stall may be a moment old. Figures may be older, but are taken after `since`.
  virtual std::optional<Stall> recent_stall() { return stall(); }
  virtual Figures recent_figures(const spool::Caller& caller, Instant /*since*/) { return figures(caller); }
};

/// A spool that may have undelivered files, and that no mount uses any more.
struct StraySpool {
  std::string mount;   ///< The path of the mount that it served.
  std::string notice;  ///< With the remedy.
};

/// The daemon as the control socket sees it. Thread-safe.
class Host {
 public:
  virtual ~Host() = default;

  /// The same for as long as the server runs.
  virtual std::vector<ServedMount*> mounts() = 0;
  virtual Snapshot snapshot(const spool::Caller& caller) = 0;
  /// Whether the daemon has begun to stop, and takes no new files.
  virtual bool draining() const = 0;
  virtual std::vector<StraySpool> stray_spools() const = 0;
  /// Those of one mount, or with an empty path, all.
  virtual void give_up_stray_spools(const std::string& mount) = 0;
  /// Accepts the file systems on which the exports lie now, if there are any.
  virtual Result<> acknowledge_exports() = 0;

  /// Serves a command that only this kind of host has. Nothing for any other.
  virtual std::optional<Result<>> serve_own(Exchange& /*exchange*/, ReceivedRequest& /*received*/) {
    return std::nullopt;
  }
};

}  // namespace penstock::control
