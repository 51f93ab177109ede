#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/words.h"
#include "control/snapshot.h"
#include "spool/api/admin.h"

namespace penstock::control {
namespace {

using Json = nlohmann::ordered_json;
using spool::FileState;

constexpr int kStatusFormat = 1;

const spool::FileCount& tally(const spool::Summary& summary, FileState state) {
  return summary.by_state.at(static_cast<size_t>(state));
}

Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(printable_message(text)); }
Json time_or_null(int64_t ns) { return ns == 0 ? Json() : Json(format_time(ns)); }

std::vector<std::string> problems_of(const MountSnapshot& mount) {
  std::vector<std::string> problems = mount.obstacles;
  for (const send::AddressStatus& address : mount.sender.addresses) {
    if (!address.refusal.empty() && std::ranges::count(problems, address.refusal) == 0)
      problems.push_back(address.refusal);
  }
  problems.insert(problems.end(), mount.spool.problems.begin(), mount.spool.problems.end());
  if (mount.spool.missing_since_ns != 0)
    problems.push_back(protocol::power_cut_notice(mount.spool.missing_since_ns));
  const auto count = [&](FileState state, std::string_view cause_and_remedy) {
    const uint64_t files = tally(mount.spool, state).files;
    if (files == 0) return;
    problems.push_back(fmt::format("{} {} {}", protocol::count_of(files, "file"), files == 1 ? "is" : "are",
                                   cause_and_remedy));
  };
  count(FileState::blocked,
        "blocked: not deliverable as things stand. `penstock ls --state blocked` gives each cause and "
        "remedy; then run `penstock retry`.");
  count(FileState::held,
        "held: possibly incomplete. `penstock ls --state held` gives each cause and remedy.");
  count(FileState::lost, "lost: damaged in the spool. Write again, or run `penstock discard`.");
  return problems;
}

std::vector<std::string> problems_of(const ReceiverSnapshot& receiver) {
  std::vector<std::string> problems;
  if (receiver.wanted_transport == link::TransportChoice::rdma && !receiver.status.rdma_problem.empty()) {
    problems.push_back(receiver.status.rdma_problem);
  }
  for (const receive::ExportStatus& exported : receiver.status.exports) {
    if (!exported.problem.empty()) {
      problems.push_back(fmt::format("export {}: {}", printable(exported.name), exported.problem));
    } else if (exported.free_bytes == 0U) {
      problems.push_back(fmt::format("export {} is full. Free space in {}.", printable(exported.name),
                                     printable(exported.path)));
    }
  }
  return problems;
}

Json to_json(const std::vector<std::string>& messages) {
  Json list = Json::array();
  for (const std::string& message : messages) list.push_back(printable_message(message));
  return list;
}

Json to_json(const std::string& mount_path, const std::vector<spool::FileReport>& files) {
  Json list = Json::array();
  for (const spool::FileReport& file : files) {
    list.push_back({{"path", printable(join_path(mount_path, file.path))},

                    {"state", protocol::kStateNames.at(static_cast<size_t>(file.state))},
                    {"size", file.size_bytes},
                    {"done_bytes", file.done_bytes},
                    {"error", text_or_null(file.cause)},
                    {"path_base64", to_base64(join_path(mount_path, file.path))}});
  }
  return list;
}

Json by_state(const spool::Summary& summary, uint64_t spool::FileCount::* measure) {
  Json counts;
  for (size_t state = 0; state < spool::kFileStateCount; ++state) {
    counts[std::string(protocol::kStateNames.at(state))] = summary.by_state.at(state).*measure;
  }
  return counts;
}

Json transport_note(link::TransportChoice wanted, const std::string& reason) {
  return wanted == link::TransportChoice::tcp ? Json("the configuration asks for TCP") : text_or_null(reason);
}

const char* method_name(const disk::EngineInfo& disk) {
  return disk.method == disk::Method::io_uring ? "io_uring" : "plain";
}

Json seconds_left(const MountSnapshot& mount) {
  const spool::FileCount backlog = backlog_of(mount.spool);
  if (mount.is_stale) return {};
  if (backlog.files == 0) return 0;
  if (mount.bytes_per_second == 0) return {};
  uint64_t bytes = backlog.bytes;
  for (const spool::FileReport& file : mount.spool.sending) bytes -= std::min(bytes, file.done_bytes);
  return bytes / mount.bytes_per_second + 1;
}

const char* state_name(const send::AddressStatus& address) {
  if (!address.refusal.empty()) return "refused";
  switch (address.way.state) {
    case link::Way::State::in_use:
      return "in use";
    case link::Way::State::other_receiver:
      return "standby";
    case link::Way::State::paused:
      return "paused";
    case link::Way::State::unused:
      break;
  }
  return "idle";
}

Json to_json(const std::vector<send::AddressStatus>& addresses) {
  Json list = Json::array();
  for (const send::AddressStatus& address : addresses) {
    const link::Way& way = address.way;
    list.push_back({{"address", printable(link::to_string(way.address))},
                    {"state", state_name(address)},
                    {"connections", way.strands},
                    {"sent_bytes", way.sent_bytes->load()},
                    {"problem", text_or_null(address.refusal.empty() ? way.problem : address.refusal)}});
  }
  return list;
}

Json to_json(const MountSnapshot& mount, int64_t now_ns) {
  const send::SenderStatus& sender = mount.sender;
  const int64_t oldest_ns = mount.spool.oldest_undelivered_ns;
  return {
      {"path", printable(mount.path)},
      {"path_base64", to_base64(mount.path)},
      {"to", printable(mount.to)},
      {"transport", sender.transport ? Json(transport_name(*sender.transport)) : Json()},
      {"transport_note", transport_note(mount.wanted_transport, sender.fallback_reason)},
      {"connected", sender.connected},
      {"addresses", to_json(sender.addresses)},
      {"workers", sender.workers},
      {"numa_nodes", sender.numa_nodes},
      {"missing_protections", to_json(sender.missing_protections)},
      {"stalled", mount.is_stalled},
      {"stale", mount.is_stale},
      {"figures_as_of", time_or_null(mount.figures_taken_ns)},
      {"paused", mount.spool.paused},
      {"disk_io", method_name(sender.disk)},
      {"disk_io_note", text_or_null(sender.disk.note)},
      {"spool_bytes", mount.spool.spool_bytes},
      {"spool_limit_bytes", mount.spool.limit_bytes},
      {"sent_bytes", sender.sent_bytes},
      {"fetched_bytes", sender.fetched_bytes},
      {"rate_bytes_per_second", mount.bytes_per_second},
      {"rate_limit_bytes_per_second", sender.rate_limit_bytes_per_second},
      {"seconds_left", seconds_left(mount)},
      {"oldest_undelivered_seconds",
       oldest_ns == 0 ? Json() : Json(std::max<int64_t>(now_ns - oldest_ns, 0) / std::nano::den)},
      {"operations", mount.spool.operations},
      {"reconnects", sender.reconnects},
      {"mismatches", sender.mismatches},
      {"completion_errors", sender.link.completion_errors},
      {"missing_since", time_or_null(mount.spool.missing_since_ns)},
      {"files", by_state(mount.spool, &spool::FileCount::files)},
      {"bytes", by_state(mount.spool, &spool::FileCount::bytes)},
      {"sending", to_json(mount.path, mount.spool.sending)},
      {"troubled", to_json(mount.path, mount.spool.troubled)},
      {"waiting", to_json(mount.path, mount.spool.waiting)},
      {"problems", to_json(problems_of(mount))},
      {"buffers", {{"total", sender.buffers}, {"in_use", sender.buffers - sender.free_buffers}}},
  };
}

Json to_json(const receive::LinkedSender& sender, uint64_t bytes_per_second) {
  return {{"node", printable_message(sender.node)},
          {"address", printable_message(sender.address)},
          {"spool_id", sender.spool_id},
          {"key", printable_message(sender.key_name)},
          {"export", printable_message(sender.export_name)},
          {"transport", transport_name(sender.transport)},
          {"connected_at", time_or_null(sender.connected_at_ns)},
          {"received_bytes", sender.received_bytes},
          {"rate_bytes_per_second", bytes_per_second},
          {"committed_files", sender.commits},
          {"missing_protections", to_json(sender.missing_protections)}};
}

Json to_json(const ReceiverSnapshot& receiver) {
  const receive::ReceiverStatus& status = receiver.status;
  Json senders = Json::array();
  for (size_t i = 0; i < status.senders.size(); ++i) {
    senders.push_back(to_json(status.senders[i], receiver.sender_bytes_per_second.at(i)));
  }
  Json exports = Json::array();
  for (const receive::ExportStatus& exported : status.exports) {
    exports.push_back({{"name", printable(exported.name)},
                       {"path", printable(exported.path)},
                       {"path_base64", to_base64(exported.path)},
                       {"free_bytes", exported.free_bytes ? Json(*exported.free_bytes) : Json()}});
  }
  Json transports = Json::array();
  if (receiver.wanted_transport != link::TransportChoice::tcp && status.rdma_problem.empty())
    transports += "rdma";
  if (receiver.wanted_transport != link::TransportChoice::rdma) transports += "tcp";
  return {
      {"listen", printable(receiver.listen)},
      {"transports", transports},
      {"transport_note", transport_note(receiver.wanted_transport, status.rdma_problem)},
      {"workers", status.workers},
      {"numa_nodes", status.numa_nodes},
      {"disk_io", method_name(status.disk)},
      {"disk_io_note", text_or_null(status.disk.note)},
      {"received_bytes", status.received_bytes},
      {"fetched_bytes", status.fetched_bytes},
      {"rate_bytes_per_second", receiver.bytes_per_second},
      {"committed_files", status.commits},
      {"committed_bytes", status.committed_bytes},
      {"refusals", status.refusals},
      {"last_refusal", text_or_null(status.last_refusal)},
      {"refused_peers", status.link.refused_peers},
      {"completion_errors", status.link.completion_errors},
      {"waiting_senders", status.waiting_senders},
      {"senders", senders},
      {"exports", exports},
      {"problems", to_json(problems_of(receiver))},
      {"buffers",
       {{"total", status.buffers}, {"in_use", status.buffers - status.free_buffers + status.held_buffers}}},
  };
}

}  // namespace

std::string_view transport_name(link::Transport transport) {
  if (transport == link::Transport::memory) return "memory";
  return transport == link::Transport::rdma ? "rdma" : "tcp";
}

spool::FileCount backlog_of(const spool::Summary& summary) {
  spool::FileCount backlog;
  for (const FileState state : {FileState::queued, FileState::sending, FileState::blocked}) {
    backlog.files += tally(summary, state).files;
    backlog.bytes += tally(summary, state).bytes;
  }
  return backlog;
}

std::vector<std::string> all_problems(const Snapshot& snapshot) {
  std::vector<std::string> problems = snapshot.problems;
  for (const MountSnapshot& mount : snapshot.mounts) {
    for (const std::string& problem : problems_of(mount))
      problems.push_back(printable(mount.path) + ": " + problem);
  }
  if (snapshot.receiver) {
    for (std::string& problem : problems_of(*snapshot.receiver)) problems.push_back(std::move(problem));
  }
  return problems;
}

std::string status_line(const Snapshot& snapshot) {
  std::string line = snapshot.draining ? "draining; " : "";
  for (const MountSnapshot& mount : snapshot.mounts) {
    if (mount.is_stale) {
      line += fmt::format("{}: backlog unknown; ", printable(mount.path));
      continue;
    }
    const spool::FileCount backlog = backlog_of(mount.spool);
    line += fmt::format("{}: {} ({}) to send, {}/s; ", printable(mount.path),
                        protocol::count_of(backlog.files, "file"), format_bytes(backlog.bytes),
                        format_bytes(mount.bytes_per_second));
  }
  if (snapshot.receiver) {
    line += fmt::format("receiving from {}, {}/s; ",
                        protocol::count_of(snapshot.receiver->status.senders.size(), "sender"),
                        format_bytes(snapshot.receiver->bytes_per_second));
  }
  const size_t problems = all_problems(snapshot).size();
  return line + (problems == 0 ? "no problems"
                               : protocol::count_of(problems, "problem") + ", see `penstock status`");
}

std::string status_json(const Snapshot& snapshot) {
  Json mounts = Json::array();
  for (const MountSnapshot& mount : snapshot.mounts) mounts.push_back(to_json(mount, snapshot.taken_ns));
  const Json document = {{"format", kStatusFormat},
                         {"version", PENSTOCK_VERSION},
                         {"pid", ::getpid()},
                         {"state", snapshot.draining ? "draining" : "running"},
                         {"started_at", time_or_null(snapshot.started_ns)},
                         {"config", printable(snapshot.config_file)},
                         {"config_base64", to_base64(snapshot.config_file)},
                         {"problems", to_json(all_problems(snapshot))},
                         {"mounts", mounts},
                         {"receiver", snapshot.receiver ? to_json(*snapshot.receiver) : Json()}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace penstock::control
