#include "library/call.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/digest.h"
#include "base/text.h"
#include "protocol/words.h"

namespace penstock::client {
namespace {

using namespace std::chrono_literals;

/// Frames are written whole, so the rest of one is overdue after this long.
constexpr Duration kFrameTimeout = 30s;

}  // namespace

void throw_error(const penstock::Error& error) {
  if (error.code == protocol::kGone) throw Unreachable(error.code, error.message);
  throw Error(error.code, error.message);
}

Call::Call(const std::string& socket)
    : socket_(socket), channel_(or_throw(protocol::Channel::connect(socket))) {}

void Call::throw_broken(const penstock::Error& error) const {
  if (error.code != protocol::kGone) {
    throw Unreachable(error.code, fmt::format("cannot talk to {}: {}", printable(socket_), error.message));
  }
  throw Unreachable(error.code, fmt::format("the daemon at {} went away before it had answered. "
                                            "Run the command again once it is back.",
                                            printable(socket_)));
}

Result<> Call::take_frame() {
  arrived_.push_back(TRY(channel_.receive(protocol::after(kFrameTimeout))).body);
  return {};
}

bool Call::send(const protocol::Request& request, Deadline deadline, std::span<const Fd> descriptors) {
  const Result<> sent =
      channel_.send(request.SerializeAsString(), deadline, descriptors, [this] { return take_frame(); });
  // A daemon that has hung up may have said why, which next() will find.
  if (sent || sent.error().code == protocol::kGone) return true;
  if (sent.error().code == ETIMEDOUT) return false;
  throw_error(sent.error());
}

std::optional<protocol::Reply> Call::next(Deadline deadline) {
  while (arrived_.empty()) {
    if (channel_.readable(deadline ? *deadline - steady_clock().now() : Duration(1h))) {
      if (const Result<> taken = take_frame(); !taken) throw_broken(taken.error());
    } else if (protocol::has_passed(deadline)) {
      return std::nullopt;
    }
  }
  protocol::Reply reply;
  if (!reply.ParseFromString(arrived_.front())) throw_broken({EBADMSG, "its answer is malformed"});
  arrived_.pop_front();
  if (reply.error() != 0) throw_error({reply.error(), printable_message(reply.text())});
  return reply;
}

void Call::hang_up() {
  ::shutdown(channel_.fd(), SHUT_WR);
  const Instant deadline = protocol::after(2s);
  while (!protocol::has_passed(deadline) && channel_.receive(deadline)) {
  }
}

Deadline deadline_of(const Patience& patience) {
  if (!patience.timeout) return std::nullopt;
  constexpr std::chrono::milliseconds kLongest = 24h * 365 * 100;  // Instant overflows at 292 years.
  return protocol::after(std::clamp(*patience.timeout, 0ms, kLongest));
}

File from_message(const protocol::File& message) {
  if (message.state() >= protocol::kStateNames.size()) {
    throw Error(EPROTONOSUPPORT,
                "the daemon reports a state that this client does not know. Upgrade the client.");
  }
  return {.path = message.path(),
          .state = static_cast<State>(message.state()),
          .mode = message.mode(),
          .size_bytes = message.size_bytes(),
          .digest = to_hex(message.digest()),
          .delivered_ns = message.delivered_ns(),
          .cause = printable_message(message.cause())};
}

Progress from_message(const protocol::Progress& message) {
  Progress progress{.remaining_files = message.remaining_files(),
                    .remaining_bytes = message.remaining_bytes(),
                    .done_bytes = message.done_bytes()};
  for (const std::string& obstacle : message.obstacles()) {
    progress.obstacles.push_back(printable_message(obstacle));
  }
  return progress;
}

}  // namespace penstock::client
