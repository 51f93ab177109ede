// `penstock wait`: the only place where the daemon says that spooled files are delivered.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "common/control/words.h"
#include "control/exchange.h"
#include "control/host.h"
#include "spool/api/admin.h"

namespace penstock::control {
namespace {

using protocol::Reply;

/// Counts a wait for as long as it lives. All waits of the process share a budget of reports, since each
/// report wakes a thread. Only reports are paced: a wait that finishes ends its poll at once.
class ReportPace {
 public:
  ReportPace() { ++waits_; }
  ReportPace(const ReportPace&) = delete;
  ReportPace& operator=(const ReportPace&) = delete;
  ~ReportPace() { --waits_; }

  Duration interval() const {
    return std::clamp(kSpacing * waits_.load(), Exchange::kReportInterval, kLongest);
  }

 private:
  static constexpr Duration kSpacing = std::chrono::milliseconds(10);
  /// A client that hears nothing for a second opens another connection to ask why. And a daemon that stops
  /// allows two seconds, in which a wait must end one poll and make another.
  static constexpr Duration kLongest = std::chrono::milliseconds(500);

  static inline std::atomic<int> waits_ = 0;
};

/// The part of a wait that concerns one mount.
struct Part {
  ServedMount* mount = nullptr;
  std::vector<std::string> paths;
  std::unique_ptr<spool::Wait> wait;  ///< Empty for as long as the mount is stalled at the beginning.
  spool::WaitReport report;
};

Result<std::vector<Part>> divide(Exchange& exchange, const protocol::Request& request) {
  std::vector<Part> parts;
  for (Place& place : TRY(exchange.scope(request))) {
    auto part = std::ranges::find(parts, place.mount, &Part::mount);
    if (part == parts.end()) part = parts.insert(part, {.mount = place.mount});
    part->paths.push_back(std::move(place.path));
  }
  return parts;
}

bool is_barred(const Part& part) {
  const std::optional<Stall> stall = part.wait ? part.mount->recent_stall() : part.mount->stall();
  return stall && stall->bars_entry;
}

/// Polls the unfinished parts that are not stalled, for `longest` in all. Returns whether all are finished.
Result<bool> advance(Exchange& exchange, bool is_strict, std::vector<Part>& parts, Duration longest) {
  Instant end = protocol::after(longest);
  // Nothing signals the end of a stall.
  const Instant next_look = protocol::after(Exchange::kReportInterval);
  // Every part begins before any is polled, so that a slow mount cannot widen what another must deliver.
  std::vector<Part*> going;
  for (Part& part : parts) {
    if (part.report.finished) continue;
    if (is_barred(part)) {
      end = std::min(end, next_look);
      continue;
    }
    going.push_back(&part);
    if (part.wait) continue;
    TRY(part.mount->await_closes());
    spool::Admin& admin = part.mount->admin();
    if (is_strict) {
      part.wait = TRY(admin.wait_strictly(exchange.caller(), part.paths));
    } else {
      part.wait = TRY(admin.wait(exchange.caller(), part.paths));
    }
  }
  for (Part* part : going) part->report = TRY(part->wait->poll(std::max(end - steady_time(), Duration())));
  if (std::ranges::all_of(parts, [](const Part& part) { return part.report.finished; })) return true;
  if (going.empty()) std::this_thread::sleep_until(end);
  return false;
}

Result<> add_progress(Exchange& exchange, const std::vector<Part>& parts, bool is_ending) {
  // First, since they may fill a reply.
  for (const Part& part : parts) {
    for (const spool::FileReport& barrier : part.report.waiting)
      TRY(exchange.add_waiting(*part.mount, barrier));
  }
  protocol::Progress& progress = *exchange.reply().mutable_progress();
  for (const Part& part : parts) {
    if (part.report.finished) continue;
    progress.set_remaining_files(progress.remaining_files() + part.report.remaining.files);
    progress.set_remaining_bytes(progress.remaining_bytes() + part.report.remaining.bytes);
    exchange.add_all_obstacles(*part.mount, is_ending);
    if (const std::optional<std::string>& path = part.report.awaited_path; path && !is_ending) {
      exchange.add_obstacles(*part.mount, {fmt::format("a file is still open for writing, at {}.",
                                                       printable(join_path(part.mount->path(), *path)))});
    }
  }
  return {};
}

Result<> conclude(Exchange& exchange, const std::vector<Part>& parts, bool finished) {
  uint64_t failure_count = 0;
  int64_t missing_since_ns = 0;
  for (const auto& [mount, paths, wait, report] : parts) {
    for (const spool::FileReport& file : report.failures) TRY(exchange.add_failure(*mount, file));
    for (const spool::FileReport& file : report.open) TRY(exchange.add_file(*mount, file));
    failure_count += std::max<uint64_t>(report.failure_count, report.failures.size());
    missing_since_ns = protocol::earlier_of(missing_since_ns, report.missing_since_ns);
  }
  TRY(add_progress(exchange, parts, true));
  Reply& reply = exchange.reply();
  reply.set_count(failure_count);
  reply.set_missing_since_ns(missing_since_ns);
  const bool clean = failure_count == 0 && missing_since_ns == 0;
  reply.set_verdict(!finished ? Reply::TIMED_OUT : clean ? Reply::DELIVERED : Reply::FAILED);
  return exchange.finish();
}

/// What was written to a mount's path may lie beneath the mount, or in a spool that it had before.
Result<> check_nothing_is_astray(Exchange& exchange, const protocol::Request& request,
                                 const std::vector<Part>& parts) {
  for (const Part& part : parts) TRY(part.mount->check_hides_nothing());
  for (const StraySpool& stray : exchange.host().stray_spools()) {
    const auto served = [&](const Part& part) {
      return stray.mount.empty() || part.mount->path() == stray.mount;
    };
    if (request.paths().empty() || std::ranges::any_of(parts, served)) return fail(EIO, "{}", stray.notice);
  }
  return {};
}

protocol::Deadline deadline_of(const protocol::Request& request) {
  constexpr uint64_t kLongestMs = uint64_t{1} << 42;  // 139 years; Instant overflows at 292.
  if (!request.has_timeout_ms()) return std::nullopt;
  return protocol::after(std::chrono::milliseconds(std::min(request.timeout_ms(), kLongestMs)));
}

}  // namespace

Result<> serve_wait(Exchange& exchange, const protocol::Request& request) {
  const protocol::Deadline deadline = deadline_of(request);
  std::vector<Part> parts = TRY(divide(exchange, request));
  const bool is_strict = request.command() == protocol::Request::WAIT_STRICTLY;
  const ReportPace pace;
  while (true) {
    // Read before the poll, so that the last look comes after the last delivery.
    const Result<> running = exchange.check_running();
    const Duration longest =
        deadline ? std::min(*deadline - steady_time(), pace.interval()) : pace.interval();
    const bool finished = TRY(advance(exchange, is_strict, parts, longest));
    if (finished) TRY(check_nothing_is_astray(exchange, request, parts));
    if (finished || protocol::has_passed(deadline)) return conclude(exchange, parts, finished);
    TRY(running);
    TRY(add_progress(exchange, parts, false));
    TRY(exchange.flush());
  }
}

}  // namespace penstock::control
