#include "library/call.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/digest.h"
#include "base/path.h"
#include "base/text.h"
#include "common/control/words.h"

namespace penstock::client {
namespace {

using namespace std::chrono_literals;

/// Frames are written whole, so the rest of one is overdue after this long.
constexpr Duration kFrameTimeout = 30s;
/// A long command reports two to five times as often.
constexpr Duration kSilence = 1s;
constexpr Duration kSilencePoll = 200ms;

bool enters_spools(protocol::Request::Command command) {
  using protocol::Request;
  return command != Request::STATUS && command != Request::METRICS && command != Request::MOUNTS;
}

bool reports_progress(protocol::Request::Command command) {
  using protocol::Request;
  return command == Request::WAIT || command == Request::WAIT_STRICTLY || command == Request::PUT ||
         command == Request::VERIFY || command >= Request::GET;
}

}  // namespace

std::vector<Mount> mounts_in(const protocol::Reply& reply) {
  std::vector<Mount> mounts;
  for (const protocol::Mount& mount : reply.mounts()) {
    mounts.push_back({.path = mount.path(),
                      .device = mount.device(),
                      .hold = {mount.hold().begin(), mount.hold().end()},
                      .markers = {mount.markers().begin(), mount.markers().end()},
                      .stall = mount.stall().empty()
                                   ? ""
                                   : printable(mount.path()) + ": " + printable_message(mount.stall()),
                      .stall_bars_entry = mount.stall_bars_entry(),
                      .stall_is_lasting = mount.stall_is_lasting()});
  }
  return mounts;
}

void throw_unanswered(const std::string& socket) {
  throw Unreachable(ETIMEDOUT, fmt::format("the daemon at {} has not answered for {}. It may be stopped.",
                                           printable(socket), format_duration(kAnswerTimeout)));
}

void throw_error(const penstock::Error& error) {
  if (error.code == protocol::kGone) throw Unreachable(error.code, error.message);
  throw Error(error.code, error.message);
}

Call::Call(const std::string& socket)
    : socket_path_(socket), socket_(or_throw(protocol::FrameSocket::connect(socket))) {}

void Call::throw_broken(const penstock::Error& error) const {
  if (protocol::is_private_socket(socket_path_))
    throw Unreachable(protocol::kGone,
                      "the penstockd that this command had started has died. Run the command again.");
  if (error.code != protocol::kGone) {
    throw Unreachable(error.code,
                      fmt::format("cannot talk to {}: {}", printable(socket_path_), error.message));
  }
  throw Unreachable(error.code, fmt::format("the daemon at {} went away before it had answered. "
                                            "Run the command again once it is back.",
                                            printable(socket_path_)));
}

Result<> Call::take_frame() {
  arrived_.push_back(TRY(socket_.receive(protocol::after(kFrameTimeout))).body);
  return {};
}

bool Call::send(const protocol::Request& request, Deadline deadline, std::span<const Fd> descriptors) {
  if (!first_request_) first_request_ = request;
  next_inquiry_ = protocol::after(kSilence);
  const Result<> sent =
      socket_.send(request.SerializeAsString(), deadline, descriptors, [this] { return take_frame(); });
  // A daemon that has hung up may have said why, which next() will find.
  if (sent || sent.error().code == protocol::kGone) return true;
  if (sent.error().code == ETIMEDOUT) return false;
  throw_error(sent.error());
}

std::optional<std::vector<Mount>> Call::inquire() {
  try {
    if (!inquiry_) {
      inquiry_ = std::make_unique<Call>(socket_path_);
      inquiry_deadline_ = protocol::after(kAnswerTimeout);
      inquiry_->send(request_for(protocol::Request::MOUNTS), inquiry_deadline_);
    }
    const std::optional<protocol::Reply> reply = inquiry_->next(protocol::after(Duration()));
    if (!reply) return std::nullopt;
    inquiry_.reset();
    return mounts_in(*reply);
  } catch (const Error&) {
    // A daemon that is stopping, or has no room for another client, may still answer the call itself.
    inquiry_.reset();
    return std::vector<Mount>();
  }
}

std::optional<std::vector<std::string>> Call::explain_silence() {
  if (!first_request_ || !enters_spools(first_request_->command()) || !protocol::has_passed(next_inquiry_))
    return std::nullopt;
  const bool is_patient = reports_progress(first_request_->command());
  const std::optional<std::vector<Mount>> mounts = inquire();
  if (!mounts && !protocol::has_passed(inquiry_deadline_)) return std::nullopt;
  next_inquiry_ = protocol::after(kSilence);
  if (!mounts && !is_patient) throw_unanswered(socket_path_);
  if (!mounts) return {{kDaemonIsSilent}};

  const auto& paths = first_request_->paths();
  std::vector<std::string> causes;
  for (const Mount& mount : *mounts) {
    const auto is_inside = [&](const std::string& path) { return is_within(path, mount.path); };
    if (mount.stall.empty() || (!paths.empty() && std::ranges::none_of(paths, is_inside))) continue;
    if (!is_patient && mount.stall_is_lasting)
      throw Error(EIO, mount.stall + " The command may still take effect afterwards.");
    causes.push_back(mount.stall);
  }
  return is_patient && !causes.empty() ? std::optional(causes) : std::nullopt;
}

std::optional<protocol::Reply> Call::next(Deadline deadline) {
  protocol::Reply reply;
  while (arrived_.empty()) {
    const Instant now = steady_time();
    const Duration pause = std::max(next_inquiry_ - now, kSilencePoll);
    if (socket_.readable(deadline ? std::min(*deadline - now, pause) : pause)) {
      if (const Result<> taken = take_frame(); !taken) throw_broken(taken.error());
    } else if (protocol::has_passed(deadline)) {
      return std::nullopt;
    } else if (const std::optional<std::vector<std::string>> causes = explain_silence()) {
      *reply.mutable_progress() = last_progress_;
      *reply.mutable_progress()->mutable_obstacles() = {causes->begin(), causes->end()};
      return reply;
    }
  }
  inquiry_.reset();
  next_inquiry_ = protocol::after(kSilence);
  if (!reply.ParseFromString(arrived_.front())) throw_broken({EBADMSG, "its answer is malformed"});
  arrived_.pop_front();
  if (reply.error() != 0) throw_error({reply.error(), printable_message(reply.text())});
  if (reply.has_progress()) last_progress_ = reply.progress();
  return reply;
}

void Call::hang_up() {
  ::shutdown(socket_.fd(), SHUT_WR);
  const Instant deadline = protocol::after(2s);
  while (!protocol::has_passed(deadline) && socket_.receive(deadline)) {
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

Receipt receipt_from(const protocol::File& message) {
  return {from_message(message), "", Sums::decode(message.sums()).value_or(Sums()).named()};
}

Result<SumKinds> parse_sum_kinds(const std::vector<std::string>& names) {
  SumKinds kinds;
  for (const std::string& name : names) kinds.add(TRY(parse_sum_kind(name)));
  return kinds;
}

void tell_receipt(const BatchOptions& options, const Reports& reports, const Receipt& receipt) {
  if (options.on_file) options.on_file(receipt);
  if (reports.on_receipt) reports.on_receipt(receipt);
}

void tell_failure(const BatchOptions& options, const Reports& reports, const std::string& path,
                  const std::string& message) {
  if (options.on_failure) options.on_failure(message);
  if (reports.on_path_failure) reports.on_path_failure(path, message);
}

void tell_warning(const Reports& reports, const std::string& path, const std::string& message) {
  if (reports.on_warning) reports.on_warning(path, message);
}

protocol::Request request_for(protocol::Request::Command command) {
  protocol::Request request;
  request.set_command(command);
  return request;
}

bool converse(const std::string& socket, const protocol::Request& request, Deadline deadline,
              const std::function<void(const protocol::Reply&)>& take) {
  Call call(socket);
  if (!call.send(request, deadline)) return false;
  while (const std::optional<protocol::Reply> reply = call.next(deadline)) {
    take(*reply);
    if (reply->last()) return true;
    if (protocol::has_passed(deadline)) break;
  }
  return false;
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
