#include "control/exchange.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <utility>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/paths.h"
#include "common/control/words.h"

namespace penstock::control {
namespace {

static_assert(protocol::kStateNames.size() == spool::kFileStateCount);

/// Long enough for `penstock ls | less`.
constexpr Duration kReaderTimeout = std::chrono::hours(1);

constexpr Duration kProblemsInterval = std::chrono::seconds(2);

/// These keep any reply within a frame.
constexpr size_t kMaxCauseBytes = 32 * kKiB;
constexpr int kMaxObstacles = 16;
constexpr size_t kMaxObstacleBytes = 2 * kKiB;

bool is_canonical(std::string_view path) {
  if (protocol::is_address(path)) path.remove_prefix(protocol::kAddressScheme.size() - 1);
  if (!path.starts_with('/') || path.find('\0') != std::string_view::npos) return false;
  if (path.size() > 1 && path.ends_with('/')) return false;
  for (path.remove_prefix(1); !path.empty();) {
    const std::string_view name = pop_component(path);
    if (name.empty() || name == "." || name == "..") return false;
  }
  return true;
}

}  // namespace

Result<ReceivedRequest> Exchange::receive(Duration longest) {
  protocol::Frame frame = TRY(socket_.receive(protocol::after(longest)));
  ReceivedRequest received{.descriptors = std::move(frame.descriptors)};
  if (!received.request.ParseFromString(frame.body)) return fail(EBADMSG, "the request is malformed");
  return received;
}

Result<> check_whole_mount(const Place& place) {
  if (place.path.empty()) return {};
  return fail(EINVAL, "this command applies to a whole mount. Name {} itself.",
              printable(place.mount->path()));
}

Result<Place> Exchange::locate(const std::string& path) const {
  if (path.size() > 2 * kMaxPathBytes)
    return fail(ENAMETOOLONG, "a path of {} bytes is too long", path.size());
  if (!is_canonical(path)) return fail(EINVAL, "{} is not an absolute, canonical path", printable(path));
  for (ServedMount* mount : mounts_) {
    if (is_within(path, mount->path())) {
      return Place{mount, path.substr(std::min(path.size(), mount->path().size() + 1))};
    }
  }
  return fail(ENOENT, "{} is not in a mount of this daemon. `penstock status` lists the mounts.",
              printable(path));
}

Result<std::vector<Place>> Exchange::scope(const protocol::Request& request) const {
  std::vector<Place> places;
  for (const std::string& path : request.paths()) places.push_back(TRY(locate(path)));
  if (!places.empty()) return places;
  if (mounts_.empty()) return fail(ENOENT, "this daemon only receives. Run the command on the sending node.");
  for (ServedMount* mount : mounts_) places.push_back({mount, ""});
  return places;
}

Result<> Exchange::await_entry(ServedMount& mount) {
  for (std::optional<Stall> stall = mount.stall(); stall && stall->bars_entry; stall = mount.stall()) {
    if (stall->is_lasting) return fail(EIO, "{}: {}", printable(mount.path()), stall->cause);
    TRY(check_running());
    if (client_has_left()) return fail(protocol::kGone, "the client has left");
    std::this_thread::sleep_for(kReportInterval);
  }
  return {};
}

Result<> Exchange::await_closes(const std::vector<Place>& places) {
  std::set<const ServedMount*> passed;
  for (const Place& place : places) {
    if (!passed.insert(place.mount).second) continue;
    TRY(await_entry(*place.mount));
    TRY(place.mount->await_closes());
  }
  return {};
}

void Exchange::describe(protocol::File& entry, const ServedMount& mount, const spool::FileReport& file,
                        uint64_t ticket) {
  entry.set_path(join_path(mount.path(), file.path));
  entry.set_state(static_cast<uint32_t>(file.state));
  entry.set_mode(file.attributes.mode);
  entry.set_size_bytes(file.size_bytes);
  if (file.digest) entry.set_digest(std::string(file.digest->raw()));
  entry.set_delivered_ns(file.delivered_ns);
  entry.set_cause(file.cause.substr(0, kMaxCauseBytes));
  entry.set_ticket(ticket);
  entry.set_skipped_holes(file.skipped_holes);
  entry.set_atime_ns(file.attributes.atime_ns);
  entry.set_mtime_ns(file.attributes.mtime_ns);
  if (!file.sums.empty()) entry.set_sums(file.sums.encode());
  reply_bytes_ += entry.ByteSizeLong() + 4;
}

Result<> Exchange::make_room() {
  if (reply_bytes_ >= protocol::kFullFrameBytes) TRY(flush());
  return {};
}

Result<> Exchange::add_file(const ServedMount& mount, const spool::FileReport& file, uint64_t ticket) {
  TRY(make_room());
  describe(*reply_.add_files(), mount, file, ticket);
  return {};
}

Result<> Exchange::add_failure(const ServedMount& mount, const spool::FileReport& file, uint64_t ticket) {
  TRY(make_room());
  describe(*reply_.add_failures(), mount, file, ticket);
  return {};
}

Result<> Exchange::add_waiting(const ServedMount& mount, const spool::FileReport& barrier) {
  TRY(make_room());
  describe(*reply_.add_waiting(), mount, barrier, 0);
  return {};
}

void Exchange::add_obstacles(const ServedMount& mount, const std::vector<std::string>& obstacles) {
  protocol::Progress& progress = *reply_.mutable_progress();
  for (const std::string& obstacle : obstacles) {
    if (progress.obstacles_size() == kMaxObstacles) break;
    progress.add_obstacles((printable(mount.path()) + ": " + obstacle).substr(0, kMaxObstacleBytes));
  }
}

void Exchange::add_all_obstacles(ServedMount& mount, bool is_ending) {
  const Instant now = steady_time();
  Problems& problems =
      problems_.try_emplace(&mount, Problems{.next_look = now + kProblemsInterval}).first->second;
  if (is_ending || now >= problems.next_look) {
    Figures figures = mount.recent_figures(caller_, is_ending ? now : began_);
    if (!figures.is_stale) problems.known = std::move(figures.summary.problems);
    problems.next_look = steady_time() + kProblemsInterval;
  }
  add_obstacles(mount, mount.obstacles());
  add_obstacles(mount, problems.known);
}

Result<> Exchange::flush() {
  const std::string body = reply_.SerializeAsString();
  reply_.Clear();
  reply_bytes_ = 0;
  return socket_.send(body, protocol::after(kReaderTimeout));
}

Result<> Exchange::finish() {
  reply_.set_last(true);
  return flush();
}

Result<> Exchange::check_running() const { return closing_ ? stopping() : Result<>(); }

Failure Exchange::stopping() {
  return fail(protocol::kGone,
              "the daemon is stopping, and the command is unfinished. "
              "Run it again once the daemon is back.");
}

}  // namespace penstock::control
