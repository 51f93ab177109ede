#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "library/call.h"
#include "library/direct_sender.h"

namespace penstock::client {

/// What a put or a get goes through: the node's daemon, or for an address a sender of its own, whose one
/// "mount" is the export. For one thread.
struct Gateway {
  struct Request {
    const std::string& socket;        ///< Of the node's daemon.
    std::vector<std::string> remote;  ///< In a mount, or addresses; as they were typed.
    std::vector<std::string> local;
    const Patience& patience;
    Deadline deadline;
    const DirectOptions& direct;
    SumKinds sums;
    bool waits_for_contact =
        false;  ///< Even without a deadline. Otherwise an address that does not answer fails.
  };

  /// Nothing at the deadline, and `progress` then says why.
  static std::optional<Gateway> open(const Request& request, Progress& progress);

  bool is_direct() const { return sender != nullptr; }
  /// The canonical form of a remote path, with every symbolic link of a mount followed.
  Result<std::string> resolve(const std::string& path) const;
  /// Passes on the obstacles in a reply.
  void note(const protocol::Reply& reply) const;
  /// Passes each reply to `take`. Fails with ETIMEDOUT at the deadline, and throws if the daemon is gone.
  Result<> ask(const protocol::Request& request,
               const std::function<void(const protocol::Reply&)>& take) const;

  std::string socket;
  std::vector<Mount> mounts;
  Deadline deadline;
  std::function<void(const Progress&)> on_progress;
  std::unique_ptr<DirectSender> sender;
};

inline Failure out_of_time() { return fail(ETIMEDOUT, "time has run out"); }

}  // namespace penstock::client
