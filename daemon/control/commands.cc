// The dispatch of requests, and the commands that answer at once.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "control/exchange.h"
#include "control/host.h"
#include "spool/api/admin.h"

namespace penstock::control {
namespace {

using protocol::Request;

Result<> send_text(Exchange& exchange, std::string_view text) {
  for (; text.size() > protocol::kFullFrameBytes; text.remove_prefix(protocol::kFullFrameBytes)) {
    exchange.reply().set_text(text.data(), protocol::kFullFrameBytes);
    TRY(exchange.flush());
  }
  exchange.reply().set_text(text.data(), text.size());
  return exchange.finish();
}

Result<> serve_mounts(Exchange& exchange) {
  for (ServedMount* mount : exchange.mounts()) {
    protocol::Mount& entry = *exchange.reply().add_mounts();
    entry.set_path(mount->path());
    entry.set_device(mount->device());
    for (const std::string& pattern : mount->hold_patterns()) entry.add_hold(pattern);
    for (const std::string& pattern : mount->marker_patterns()) entry.add_markers(pattern);
    const Stall stall = mount->stall().value_or(Stall());
    entry.set_stall(stall.cause);
    entry.set_stall_bars_entry(stall.bars_entry);
    entry.set_stall_is_lasting(stall.is_lasting);
  }
  return exchange.finish();
}

Result<> serve_list(Exchange& exchange, const Request& request) {
  std::optional<spool::FileState> state;
  if (request.has_state()) {
    if (request.state() >= spool::kFileStateCount)
      return fail(EINVAL, "there is no state {}", request.state());
    state = static_cast<spool::FileState>(request.state());
  }
  const std::vector<Place> places = TRY(exchange.scope(request));
  TRY(exchange.await_closes(places));
  for (const Place& place : places) {
    Result<> sent;
    TRY(place.mount->admin().list(exchange.caller(), place.path, state, [&](const spool::FileReport& file) {
      sent = exchange.add_file(*place.mount, file);
      return sent.has_value();
    }));
    TRY(sent);
  }
  return exchange.finish();
}

Result<Duration> age_in(const Request& request) {
  using std::chrono::milliseconds;
  if (!request.has_age_ms()) return fail(EBADMSG, "forget --older-than needs an age");
  constexpr uint64_t kLongestMs = std::chrono::floor<milliseconds>(Duration::max()).count();
  return milliseconds(std::min(request.age_ms(), kLongestMs));
}

Result<uint64_t> act(const Request& request, const spool::Caller& caller, const Place& place) {
  const Request::Command command = request.command();
  spool::Admin& admin = place.mount->admin();
  if (command == Request::PAUSE || command == Request::RESUME || command == Request::ACKNOWLEDGE)
    TRY(check_whole_mount(place));
  switch (command) {
    case Request::PUBLISH:
      return admin.publish(caller, place.path);
    case Request::DISCARD:
      return admin.discard(caller, place.path);
    case Request::FORGET:
      return admin.forget(caller, place.path);
    case Request::FORGET_OLDER:
      return admin.forget_older_than(caller, place.path, TRY(age_in(request)));
    case Request::RETRY:
      return admin.retry(caller, place.path);
    case Request::ACKNOWLEDGE:
      TRY(admin.acknowledge_power_cut(caller));
      return 1;
    default:
      TRY(admin.set_paused(caller, command == Request::PAUSE));
      return 1;
  }
}

/// `verb` is for the log, which records who decided what.
Result<> serve_action(Exchange& exchange, const Request& request, std::string_view verb, bool acts_on_files) {
  if (acts_on_files && request.paths().empty()) return fail(EINVAL, "{} needs a path", verb);
  const std::vector<Place> places = TRY(exchange.scope(request));
  if (acts_on_files) TRY(exchange.await_closes(places));
  uint64_t count = 0;
  for (const Place& place : places) {
    TRY(exchange.await_entry(*place.mount));
    count += TRY(act(request, exchange.caller(), place));
    log::write(
        request.command() == Request::RETRY ? log::Level::debug : log::Level::info,
        fmt::format("{} {}, asked by user {}", verb, printable(join_path(place.mount->path(), place.path)),
                    exchange.caller().user.uid));
  }
  exchange.reply().set_count(count);
  return exchange.finish();
}

Result<> serve_acknowledge(Exchange& exchange, const Request& request) {
  if (spool::is_administrator(exchange.caller().user.uid)) {
    // The register of spools often lies on the same disk as they do.
    for (ServedMount* mount : exchange.mounts()) {
      if (request.paths().empty() || std::ranges::count(request.paths(), mount->path()) > 0)
        TRY(exchange.await_entry(*mount));
    }
    if (request.paths().empty()) {
      exchange.host().give_up_stray_spools("");
      TRY(exchange.host().acknowledge_exports());
    }
    for (const std::string& path : request.paths()) exchange.host().give_up_stray_spools(path);
    if (request.paths().empty() && exchange.mounts().empty()) return exchange.finish();
  } else if (exchange.mounts().empty()) {
    return fail(EPERM, "this concerns every sender, so only root or the daemon's own user may do it.");
  }
  return serve_action(exchange, request, "acknowledge", false);
}

Result<> serve_request(Exchange& exchange, Duration request_timeout) {
  ReceivedRequest received = TRY(exchange.receive(request_timeout));
  const Request& request = received.request;
  if (request.command() == Request::PUT) return serve_put(exchange, std::move(received));
  if (request.command() == Request::GET) return serve_get(exchange, std::move(received));
  if (std::optional<Result<>> served = exchange.host().serve_own(exchange, received))
    return std::move(*served);
  if (!received.descriptors.empty()) return fail(EBADMSG, "only a put or a get takes descriptors");
  switch (request.command()) {
    case Request::STATUS:
      return send_text(exchange, status_json(exchange.host().snapshot(exchange.caller())));
    case Request::METRICS:
      return send_text(exchange, metrics_text(exchange.host().snapshot(exchange.caller())));
    case Request::MOUNTS:
      return serve_mounts(exchange);
    case Request::WAIT:
    case Request::WAIT_STRICTLY:
      return serve_wait(exchange, request);
    case Request::LIST:
      return serve_list(exchange, request);
    case Request::COMPARE:
      return serve_compare(exchange, request);
    case Request::VERIFY_SUMS:
    case Request::VERIFY:
      return serve_verify(exchange, request);
    case Request::BENCH:
      return serve_bench(exchange, request);
    case Request::PUBLISH:
      return serve_action(exchange, request, "publish", true);
    case Request::DISCARD:
      return serve_action(exchange, request, "discard", true);
    case Request::FORGET:
      return serve_action(exchange, request, "forget", true);
    case Request::FORGET_OLDER:
      return serve_action(exchange, request, "forget --older-than", true);
    case Request::RETRY:
      return serve_action(exchange, request, "retry", false);
    case Request::PAUSE:
      return serve_action(exchange, request, "pause", false);
    case Request::RESUME:
      return serve_action(exchange, request, "resume", false);
    case Request::ACKNOWLEDGE:
      return serve_acknowledge(exchange, request);
    default:
      return fail(ENOSYS, "the daemon does not know this command. Restart it after an upgrade.");
  }
}

}  // namespace

void refuse(protocol::FrameSocket& socket, const Error& error) {
  protocol::Reply reply;
  reply.set_error(error.code == 0 ? EIO : error.code);
  reply.set_text(error.message.substr(0, protocol::kFullFrameBytes));
  // A client that misses this finds the connection closed, which is a failure too.
  std::ignore = socket.send(reply.SerializeAsString(), protocol::after(Duration()));
}

void serve(Host& host, protocol::FrameSocket& socket, const spool::Caller& caller,
           const std::atomic<bool>& closing, Duration request_timeout) {
  Exchange exchange(host, socket, caller, closing);
  const Result<> served = serve_request(exchange, request_timeout);
  if (served) return;
  refuse(socket,
         closing && served.error().code == protocol::kGone ? Exchange::stopping().value() : served.error());
}

}  // namespace penstock::control
