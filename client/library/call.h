#pragma once

#include <deque>
#include <string>

#include "penstock/client.h"
#include "protocol/channel.h"
#include "protocol/control.pb.h"

namespace penstock::client {

using protocol::Deadline;

/// The border between the library's two kinds of error: Results inside, exceptions outside.
[[noreturn]] void throw_error(const penstock::Error& error);

template <class T>
T or_throw(Result<T> result) {
  if (!result) throw_error(result.error());
  return detail::unwrap(result);
}

/// One connection to the daemon, which ends the daemon's work on it when it is destroyed. For one thread.
class Call {
 public:
  explicit Call(const std::string& socket);

  /// Returns false if the deadline passed first, after which the call is useless.
  bool send(const protocol::Request& request, Deadline deadline = {}, std::span<const Fd> descriptors = {});

  /// The next reply, or nothing if none has begun to arrive by the deadline. Throws the daemon's errors.
  std::optional<protocol::Reply> next(Deadline deadline = {});

  /// Ends the call, and gives the daemon a moment to cancel its work, so that it is in no later call's way.
  void hang_up();

 private:
  [[noreturn]] void throw_broken(const penstock::Error& error) const;
  Result<> take_frame();

  std::string socket_;
  protocol::Channel channel_;
  std::deque<std::string> arrived_;
};

Deadline deadline_of(const Patience& patience);
File from_message(const protocol::File& message);
Progress from_message(const protocol::Progress& message);

struct Mount {
  std::string path;
  dev_t device = 0;
  std::vector<std::string> hold;
};
std::vector<Mount> fetch_mounts(const std::string& socket);

/// Waits for paths that are already resolved.
WaitResult wait_for(const std::string& socket, std::span<const std::string> paths, Deadline deadline,
                    const std::function<void(const Progress&)>& on_progress);

}  // namespace penstock::client
