#include "penstock/client.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "common/control/paths.h"
#include "common/control/words.h"
#include "library/mounts.h"
#include "library/own_writers.h"

namespace penstock::client {
namespace {

using namespace std::chrono_literals;
using protocol::Reply;
using protocol::Request;

std::string ask_for_text(const std::string& socket, Request::Command command) {
  std::string text;
  const auto take = [&](const Reply& reply) { text += reply.text(); };
  if (!converse(socket, request_for(command), protocol::after(kAnswerTimeout), take))
    throw_unanswered(socket);
  return text;
}

/// The paths, resolved. A proof about a symbolic link covers what it leads to as well, if that is in a mount.
std::vector<std::string> with_targets(const std::vector<Mount>& mounts,
                                      const std::vector<std::string>& paths) {
  std::vector<std::string> resolved;
  for (const std::string& path : paths) {
    bool is_link = false;
    const auto link_is_in_mount = [&](const std::string& link) {
      is_link = is_in_mount(mounts, link);
      return is_link;
    };
    resolved.push_back(or_throw(protocol::resolve(path, link_is_in_mount)));
    if (!is_link) continue;
    const Result<std::string> target = protocol::resolve_fully(path);
    if (target && *target != resolved.back() && is_in_mount(mounts, *target)) resolved.push_back(*target);
  }
  return resolved;
}

Request scoped(const std::string& socket, Request::Command command, const Client::Scope& path) {
  Request request = request_for(command);
  if (!path) return request;
  Progress unused;
  const std::vector<Mount> mounts = await_mounts(socket, {&*path, 1}, OnStall::fail, {}, unused).value();
  request.add_paths(
      or_throw(protocol::resolve(*path, [&](const std::string& link) { return is_in_mount(mounts, link); })));
  return request;
}

uint64_t act(const std::string& socket, const Request& request) {
  uint64_t count = 0;
  converse(socket, request, {}, [&](const Reply& reply) { count += reply.count(); });
  return count;
}

uint64_t act(const std::string& socket, Request::Command command, const Client::Scope& path) {
  return act(socket, scoped(socket, command, path));
}

/// Moves as many of `paths` as fit one frame into the request.
void take_paths(Request& request, std::span<const std::string>& paths) {
  for (size_t bytes = 0; !paths.empty() && bytes < protocol::kFullFrameBytes; paths = paths.subspan(1)) {
    request.add_paths(paths.front());
    bytes += paths.front().size() + 4;
  }
}

void add_to(WaitResult& result, const Reply& reply) {
  for (const protocol::File& file : reply.failures()) result.failures.push_back(from_message(file));
  for (const protocol::File& file : reply.files()) result.open.push_back(from_message(file));
  if (!reply.last()) return;
  result.timed_out |= reply.verdict() == Reply::TIMED_OUT;
  result.failure_count += reply.count();
  result.missing_since_ns = protocol::earlier_of(result.missing_since_ns, reply.missing_since_ns());
  if (result.delivered() && reply.verdict() != Reply::DELIVERED) {
    throw Error(EPROTO, "the daemon did not confirm delivery, for a reason that this client does not know");
  }
}

}  // namespace

std::string_view to_string(State state) { return protocol::kStateNames.at(static_cast<size_t>(state)); }

std::optional<State> parse_state(std::string_view name) {
  const auto* const found = std::ranges::find(protocol::kStateNames, name);
  if (found == protocol::kStateNames.end()) return std::nullopt;
  return static_cast<State>(found - protocol::kStateNames.begin());
}

std::string default_socket() {
  const char* const chosen = ::secure_getenv("PENSTOCK_SOCKET");
  return chosen != nullptr && *chosen != '\0' ? chosen : protocol::kDefaultSocket;
}

// Paths that need several frames are awaited frame after frame. A later wait covers no less than an earlier.
WaitResult wait_for(const std::string& socket, Request::Command command, std::span<const std::string> paths,
                    Deadline deadline, const std::function<void(const Progress&)>& on_progress,
                    const std::function<void(const std::vector<File>&)>& on_waiting) {
  WaitResult result;
  std::vector<File> waiting;
  do {
    Request request = request_for(command);
    take_paths(request, paths);
    const Duration left = deadline ? std::max(*deadline - steady_time(), Duration()) : Duration();
    if (deadline) request.set_timeout_ms(std::chrono::ceil<std::chrono::milliseconds>(left).count());
    const Deadline backstop = deadline ? Deadline(protocol::after(left + kVerdictGrace)) : std::nullopt;
    const bool answered = converse(socket, request, backstop, [&](const Reply& reply) {
      add_to(result, reply);
      for (const protocol::File& barrier : reply.waiting()) waiting.push_back(from_message(barrier));
      if (!reply.has_progress()) return;
      if (on_waiting) on_waiting(waiting);
      waiting.clear();
      result.progress = from_message(reply.progress());
      if (on_progress && !reply.last()) on_progress(result.progress);
    });
    if (!answered) {
      result.timed_out = true;
      result.progress.obstacles.emplace_back(kDaemonIsSilent);
    }
  } while (!paths.empty() && !result.timed_out);
  return result;
}

std::string Client::status_json() const { return ask_for_text(socket_, Request::STATUS); }

std::string Client::metrics() const { return ask_for_text(socket_, Request::METRICS); }

std::vector<std::string> Client::mounts() const {
  std::vector<std::string> paths;
  for (Mount& mount : fetch_mounts(socket_)) paths.push_back(std::move(mount.path));
  return paths;
}

WaitResult Client::wait(const std::vector<std::string>& paths, const Patience& patience) const {
  return wait_with(paths, {patience, false, {}});
}

WaitResult Client::wait_strictly(const std::vector<std::string>& paths, const Patience& patience) const {
  return wait_with(paths, {patience, true, {}});
}

WaitResult Client::wait_with(const std::vector<std::string>& paths, const WaitOptions& options) const {
  const Deadline deadline = deadline_of(options);
  WaitResult result;
  const std::optional<std::vector<Mount>> mounts =
      await_mounts(socket_, paths, OnStall::wait, deadline, result.progress, options.on_progress);
  result.timed_out = !mounts;
  if (!mounts) return result;
  const std::vector<std::string> resolved = with_targets(*mounts, paths);
  if (options.strict) {
    std::vector<std::string> scopes = resolved;
    std::erase_if(scopes, [&](const std::string& path) { return !is_in_mount(*mounts, path); });
    if (paths.empty()) std::ranges::transform(*mounts, std::back_inserter(scopes), &Mount::path);
    result.failures = own_writers(scopes);
    result.failure_count = result.failures.size();
    if (result.failure_count > 0) return result;
  }
  return wait_for(socket_, options.strict ? Request::WAIT_STRICTLY : Request::WAIT, resolved, deadline,
                  options.on_progress, options.on_waiting);
}

void Client::list(const Scope& path, std::optional<State> state,
                  const std::function<void(const File&)>& visit) const {
  list_receipts(path, state, visit);
}

void Client::list_receipts(const Scope& path, std::optional<State> state,
                           const std::function<void(const Receipt&)>& visit) const {
  Request request = scoped(socket_, Request::LIST, path);
  if (state) request.set_state(static_cast<uint32_t>(*state));
  converse(socket_, request, {}, [&](const Reply& reply) {
    for (const protocol::File& file : reply.files()) visit(receipt_from(file));
  });
}

uint64_t Client::publish(const std::string& path) const { return act(socket_, Request::PUBLISH, path); }
uint64_t Client::discard(const std::string& path) const { return act(socket_, Request::DISCARD, path); }
uint64_t Client::forget(const std::string& path) const { return act(socket_, Request::FORGET, path); }
uint64_t Client::retry(const Scope& path) const { return act(socket_, Request::RETRY, path); }
void Client::pause(const Scope& path) const { act(socket_, Request::PAUSE, path); }
void Client::resume(const Scope& path) const { act(socket_, Request::RESUME, path); }
void Client::acknowledge_power_cut(const Scope& path) const { act(socket_, Request::ACKNOWLEDGE, path); }

std::string Client::bench_json(const std::string& mount, uint64_t size_bytes) const {
  Request request = scoped(socket_, Request::BENCH, mount);
  request.set_size_bytes(size_bytes);
  std::string text;
  converse(socket_, request, {}, [&](const Reply& reply) { text += reply.text(); });
  return text;
}

uint64_t Client::forget_older_than(const std::string& path, std::chrono::milliseconds age) const {
  if (age < 0ms) throw Error(EINVAL, "an age cannot be negative");
  Request request = scoped(socket_, Request::FORGET_OLDER, path);
  request.set_age_ms(age.count());
  return act(socket_, request);
}

BatchResult Client::verify(const std::vector<std::string>& paths, const BatchOptions& options) const {
  return verify_with(paths, {options});
}

BatchResult Client::verify_with(const std::vector<std::string>& paths,
                                const FullVerifyOptions& options) const {
  const SumKinds kinds = or_throw(parse_sum_kinds(options.checksums));
  const Deadline deadline = deadline_of(options);
  BatchResult result;
  const std::optional<std::vector<Mount>> mounts =
      await_mounts(socket_, paths, OnStall::fail, deadline, result.progress, options.on_progress);
  result.timed_out = !mounts;
  if (!mounts) return result;
  const std::vector<std::string> resolved = with_targets(*mounts, paths);

  const auto take = [&](const Reply& reply) {
    for (const protocol::File& file : reply.files()) {
      ++result.files;
      result.bytes += file.size_bytes();
      tell_receipt(options, options, receipt_from(file));
    }
    for (const protocol::File& file : reply.failures()) {
      ++result.failure_count;
      tell_failure(options, options, file.path(),
                   printable(file.path()) + ": " + printable_message(file.cause()));
    }
    if (!reply.has_progress()) return;
    result.progress = from_message(reply.progress());
    result.progress.done_bytes += result.bytes;
    if (options.on_progress) options.on_progress(result.progress);
  };
  for (std::span<const std::string> rest(resolved); !rest.empty() && !result.timed_out;) {
    Request request = request_for(kinds.empty() ? Request::VERIFY : Request::VERIFY_SUMS);
    request.set_sums(kinds.bits);
    take_paths(request, rest);
    result.timed_out = !converse(socket_, request, deadline, take);
  }
  if (result.files == 0 && result.failure_count == 0 && !result.timed_out) {
    throw Error(ENOENT, "nothing was verified: there is no file of yours there. See `penstock ls`.");
  }
  return result;
}

}  // namespace penstock::client
