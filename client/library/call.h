#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/sums.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "penstock/client.h"

namespace penstock::client {

using protocol::Deadline;

/// For questions that the daemon answers from memory.
constexpr Duration kAnswerTimeout = std::chrono::seconds(30);
/// The daemon ends a wait at its deadline. This much later the client stops waiting for it to do so.
constexpr Duration kVerdictGrace = std::chrono::seconds(5);
constexpr const char* kDaemonIsSilent =
    "the daemon does not answer; it may be stopped or waiting for its disk";

struct Mount {
  std::string path;
  dev_t device = 0;
  std::vector<std::string> hold;
  std::vector<std::string> markers;
  std::string stall;  ///< Why its spool does not answer, as a whole message. Empty if it does.
  bool stall_bars_entry = false;
  bool stall_is_lasting = false;
};
std::vector<Mount> mounts_in(const protocol::Reply& reply);

[[noreturn]] void throw_unanswered(const std::string& socket);

/// The border between the library's two kinds of error: Results inside, exceptions outside.
[[noreturn]] void throw_error(const penstock::Error& error);

template <class T>
T or_throw(Result<T> result) {
  if (!result) throw_error(result.error());
  return detail::unwrap(result);
}

/// The way back across that border. The daemon's absence has the code kGone.
template <class Work>
Result<std::invoke_result_t<Work>> catching(const Work& work) {
  try {
    return work();
  } catch (const Unreachable& error) {
    return fail(protocol::kGone, "{}", error.what());
  } catch (const Error& error) {
    return fail(error.code(), "{}", error.what());
  }
}

/// One connection to the daemon, which ends the daemon's work on it when it is destroyed. For one thread.
class Call {
 public:
  explicit Call(const std::string& socket);

  /// Returns false if the deadline passed first, after which the call is useless.
  bool send(const protocol::Request& request, Deadline deadline = {}, std::span<const Fd> descriptors = {});

  /// The next reply, or nothing if none has begun to arrive by the deadline. Throws the daemon's errors.
  ///
  /// The daemon's thread for this call may be stuck in a spool, so after a silence it asks on another
  /// connection. A command that reports progress then gets a reply with the cause as its obstacle; any other
  /// throws the cause once it has lasted.
  std::optional<protocol::Reply> next(Deadline deadline = {});

  /// Ends the call, and gives the daemon a moment to cancel its work, so that it is in no later call's way.
  void hang_up();

 private:
  [[noreturn]] void throw_broken(const penstock::Error& error) const;
  Result<> take_frame();
  std::optional<std::vector<std::string>> explain_silence();
  std::optional<std::vector<Mount>> inquire();

  std::string socket_path_;
  protocol::FrameSocket socket_;
  std::deque<std::string> arrived_;
  std::optional<protocol::Request> first_request_;
  protocol::Progress last_progress_;
  Instant next_inquiry_;
  std::unique_ptr<Call> inquiry_;  ///< While it is unanswered.
  Instant inquiry_deadline_;
};

Deadline deadline_of(const Patience& patience);
File from_message(const protocol::File& message);
Progress from_message(const protocol::Progress& message);
Receipt receipt_from(const protocol::File& message);
Result<SumKinds> parse_sum_kinds(const std::vector<std::string>& names);

/// Call the callbacks that are set.
void tell_receipt(const BatchOptions& options, const Reports& reports, const Receipt& receipt);
void tell_failure(const BatchOptions& options, const Reports& reports, const std::string& path,
                  const std::string& message);
void tell_warning(const Reports& reports, const std::string& path, const std::string& message);

protocol::Request request_for(protocol::Request::Command command);
/// Passes each reply to `take`. Returns false if the deadline came before the last.
bool converse(const std::string& socket, const protocol::Request& request, Deadline deadline,
              const std::function<void(const protocol::Reply&)>& take);

/// Waits for paths that are already resolved.
WaitResult wait_for(const std::string& socket, protocol::Request::Command command,
                    std::span<const std::string> paths, Deadline deadline,
                    const std::function<void(const Progress&)>& on_progress,
                    const std::function<void(const std::vector<File>&)>& on_waiting = {});

}  // namespace penstock::client
