#include "library/mounts.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/path.h"
#include "base/patterns.h"
#include "base/result.h"
#include "base/text.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "common/control/paths.h"

namespace penstock::client {
namespace {

constexpr Duration kStallPoll = std::chrono::milliseconds(200);

std::optional<std::vector<Mount>> ask_for_mounts(const std::string& socket, Deadline deadline) {
  Call call(socket);
  if (!call.send(request_for(protocol::Request::MOUNTS), deadline)) return std::nullopt;
  const std::optional<protocol::Reply> reply = call.next(deadline);
  if (!reply) return std::nullopt;
  call.hang_up();  // The command that follows may need its place among the daemon's clients.
  return mounts_in(*reply);
}

}  // namespace

bool is_in_mount(const std::vector<Mount>& mounts, const std::string& path) {
  return std::ranges::any_of(mounts, [&](const Mount& at) { return is_within(path, at.path); });
}

bool is_marker(const std::vector<Mount>& mounts, const std::string& path) {
  return std::ranges::any_of(mounts, [&](const Mount& mount) {
    return path != mount.path && is_within(path, mount.path) &&
           any_component_matches(name_of(path), mount.markers);
  });
}

std::vector<Mount> fetch_mounts(const std::string& socket) {
  std::optional<std::vector<Mount>> mounts = ask_for_mounts(socket, protocol::after(kAnswerTimeout));
  if (!mounts) throw_unanswered(socket);
  return std::move(*mounts);
}

std::optional<std::vector<Mount>> await_mounts(const std::string& socket, std::span<const std::string> paths,
                                               OnStall on_stall, Deadline deadline, Progress& progress,
                                               const std::function<void(const Progress&)>& on_progress) {
  const Deadline backstop = deadline ? Deadline(*deadline + kVerdictGrace) : std::nullopt;
  while (true) {
    std::optional<std::vector<Mount>> mounts;
    if (deadline || on_stall == OnStall::wait) {
      mounts = ask_for_mounts(socket, backstop);
    } else {
      mounts = fetch_mounts(socket);
    }
    progress = {};
    if (!mounts) {
      progress.obstacles = {kDaemonIsSilent};
      return std::nullopt;
    }
    for (const Mount& mount : *mounts) {
      const auto enters = [&](const std::string& path) { return protocol::leads_into(path, mount.path); };
      if (!mount.stall_bars_entry || std::ranges::none_of(paths, enters)) continue;
      if (on_stall == OnStall::fail && mount.stall_is_lasting) throw Error(EIO, mount.stall);
      progress.obstacles.push_back(mount.stall);
    }
    if (progress.obstacles.empty()) return mounts;
    if (protocol::has_passed(deadline)) return std::nullopt;
    if (on_progress) on_progress(progress);
    std::this_thread::sleep_for(kStallPoll);
  }
}

}  // namespace penstock::client
