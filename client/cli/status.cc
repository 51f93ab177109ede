// `penstock status` for people. It is drawn from the JSON document alone, so the two cannot disagree.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/control/words.h"

namespace penstock::cli {
namespace {

using Json = nlohmann::ordered_json;
using protocol::count_of;

constexpr int kStatusFormat = 1;
constexpr std::chrono::seconds kWatchInterval(1);

enum class Style { plain, heading, trouble };

struct Line {
  std::string label;  ///< Empty for a line that is not indented.
  std::string text;
  Style style = Style::plain;
};
using Page = std::vector<Line>;

std::string text(const Json& object, const char* key) {
  return object.at(key).is_null() ? "" : object.at(key).get<std::string>();
}
uint64_t number(const Json& object, const char* key) { return object.at(key).get<uint64_t>(); }
std::string bytes(const Json& object, const char* key) { return format_bytes(number(object, key)); }
std::string time_span(const Json& object, const char* key) {
  constexpr uint64_t kLongestSeconds = 1'000'000'000;
  return format_duration(std::chrono::seconds(std::min(number(object, key), kLongestSeconds)));
}

std::string with_note(const std::string& fact, const std::string& note) {
  return note.empty() ? fact : fmt::format("{} ({})", fact, note);
}

std::string spelled(const Json& transport) { return transport == "rdma" ? "RDMA" : "TCP"; }

void add_disk(Page& page, const Json& side) {
  page.push_back({"disk", with_note(side.at("disk_io") == "io_uring" ? "io_uring" : "plain calls",
                                    text(side, "disk_io_note"))});
}

std::string describe_link(const Json& mount) {
  if (mount.at("transport").is_null()) return "not connected";
  return (mount.at("connected") == true ? "connected over " : "idle, last over ") +
         with_note(spelled(mount.at("transport")), text(mount, "transport_note"));
}

std::string describe_files(const Json& mount) {
  std::string list;
  for (const auto& [state, count] : mount.at("files").items()) {
    if (count == 0) continue;
    list += fmt::format("{}{} {} ({})", list.empty() ? "" : ", ", count.get<uint64_t>(), state,
                        bytes(mount.at("bytes"), state.c_str()));
  }
  return list.empty() ? "none" : list;
}

std::string describe_rate(const Json& mount) {
  std::string line = mount.at("paused") == true ? "paused" : bytes(mount, "rate_bytes_per_second") + "/s";
  if (mount.at("rate_limit_bytes_per_second") != 0) {
    line += fmt::format(" (limit {}/s)", bytes(mount, "rate_limit_bytes_per_second"));
  }
  if (!mount.at("seconds_left").is_null() && mount.at("seconds_left") != 0) {
    line += fmt::format(", {} left", time_span(mount, "seconds_left"));
  }
  return line + fmt::format(", {} sent since the start", bytes(mount, "sent_bytes"));
}

/// A daemon of release 1 has no such field.
void add_missing_protections(Page& page, const Json& side, std::string_view peer) {
  std::string list;
  for (const Json& protection : side.value("missing_protections", Json::array()))
    list += (list.empty() ? "" : "; ") + protection.get<std::string>();
  if (!list.empty()) page.push_back({"lacks", fmt::format("{}. Upgrade the {}.", list, peer)});
}

/// A daemon of an earlier release has none of these fields.
void add_workers(Page& page, const Json& side) {
  std::string nodes;
  for (const Json& node : side.value("numa_nodes", Json::array()))
    nodes += (nodes.empty() ? " on NUMA node " : ", ") + node.dump();
  if (side.contains("workers")) page.push_back({"workers", side.at("workers").dump() + nodes});
}

void add_addresses(Page& page, const Json& mount) {
  const Json addresses = mount.value("addresses", Json::array());
  if (addresses.size() < 2) return;
  for (const Json& address : addresses) {
    const std::string problem = text(address, "problem");
    std::string state = text(address, "state");
    if (state == "in use") state += ", " + count_of(number(address, "connections"), "connection");
    page.push_back({"address",
                    with_note(fmt::format("{} {}, {} sent", text(address, "address"), state,
                                          bytes(address, "sent_bytes")),
                              problem),
                    problem.empty() ? Style::plain : Style::trouble});
  }
}

void add_mount(Page& page, const Json& mount) {
  page.push_back({"", fmt::format("{} -> {}", text(mount, "path"), text(mount, "to")), Style::heading});
  page.push_back({"link", describe_link(mount)});
  add_addresses(page, mount);
  add_missing_protections(page, mount, "receiver");
  add_workers(page, mount);
  add_disk(page, mount);
  if (mount.value("stale", false)) {
    const std::string as_of = text(mount, "figures_as_of");
    page.push_back(
        {"stale",
         as_of.empty() ? "the figures are unknown" : "these are the last known figures, from " + as_of,
         Style::trouble});
    if (as_of.empty()) return;
  }
  const bool limited = mount.at("spool_limit_bytes") != 0;
  page.push_back(
      {"spool", bytes(mount, "spool_bytes") + (limited ? " of " + bytes(mount, "spool_limit_bytes") : "")});
  page.push_back({"files", describe_files(mount)});
  page.push_back({"rate", describe_rate(mount)});
  if (!mount.at("oldest_undelivered_seconds").is_null()) {
    page.push_back(
        {"backlog", fmt::format("{}, the oldest for {}", count_of(number(mount, "operations"), "change"),
                                time_span(mount, "oldest_undelivered_seconds"))});
  }
  for (const Json& file : mount.at("sending")) {
    page.push_back({"sending", fmt::format("{} of {}  {}", bytes(file, "done_bytes"), bytes(file, "size"),
                                           text(file, "path"))});
  }
  for (const Json& barrier : mount.value("waiting", Json::array())) {  // Release 1 has none.
    page.push_back({"waiting", text(barrier, "path") + ": " + text(barrier, "error")});
  }
  for (const Json& file : mount.at("troubled")) {
    page.push_back({text(file, "state"), text(file, "path") + ": " + text(file, "error"), Style::trouble});
  }
}

void add_receiver(Page& page, const Json& receiver) {
  page.push_back({"", "receiving at " + text(receiver, "listen"), Style::heading});
  std::string transports;
  for (const Json& name : receiver.at("transports"))
    transports += (transports.empty() ? "" : " and ") + spelled(name);
  page.push_back(
      {"link", with_note(transports.empty() ? "none" : transports, text(receiver, "transport_note"))});
  add_workers(page, receiver);
  add_disk(page, receiver);
  page.push_back({"rate", fmt::format("{}/s, {} ({}) committed since the start",
                                      bytes(receiver, "rate_bytes_per_second"),
                                      count_of(number(receiver, "committed_files"), "file"),
                                      bytes(receiver, "committed_bytes"))});
  for (const Json& exported : receiver.at("exports")) {
    page.push_back({"export", fmt::format("{} at {}, {}", text(exported, "name"), text(exported, "path"),
                                          exported.at("free_bytes").is_null()
                                              ? "unusable"
                                              : bytes(exported, "free_bytes") + " free")});
  }
  for (const Json& sender : receiver.at("senders")) {
    page.push_back(
        {"sender", fmt::format("{} ({}) to {} over {}, {}/s, {}", text(sender, "node"),
                               text(sender, "address"), text(sender, "export"),
                               spelled(sender.at("transport")), bytes(sender, "rate_bytes_per_second"),
                               count_of(number(sender, "committed_files"), "file"))});
    add_missing_protections(page, sender, "sender");
  }
  if (const uint64_t waiting = number(receiver, "waiting_senders"); waiting > 0) {
    page.push_back({"in line", count_of(waiting, "sender")});
  }
  if (const uint64_t peers = number(receiver, "refused_peers"); peers > 0) {
    page.push_back({"refused", count_of(peers, "connection") + " that proved no key"});
  }
  if (const uint64_t refusals = number(receiver, "refusals"); refusals > 0) {
    page.push_back({"refused", with_note(count_of(refusals, "request"), text(receiver, "last_refusal"))});
  }
}

// Problems come first, where a short terminal still shows them.
Page lay_out(const Json& status) {
  if (status.at("format") != kStatusFormat) {
    throw client::Error(EPROTONOSUPPORT,
                        "the daemon's status has a newer format. Upgrade the client, or use --json.");
  }
  const size_t problems = status.at("problems").size();
  Page page = {{"",
                fmt::format("penstockd {} is {}, {}", text(status, "version"), text(status, "state"),
                            problems == 0 ? "no problems" : count_of(problems, "problem")),
                Style::heading}};
  for (const Json& problem : status.at("problems")) page.push_back({"problem", problem, Style::trouble});
  for (const Json& mount : status.at("mounts")) {
    page.emplace_back();
    add_mount(page, mount);
  }
  if (!status.at("receiver").is_null()) {
    page.emplace_back();
    add_receiver(page, status.at("receiver"));
  }
  return page;
}

/// On a terminal, long lines wrap under their own text. Elsewhere they stay whole, for grep.
std::vector<std::string> draw(const Page& page) {
  constexpr size_t kIndent = 11;
  const size_t columns = is_terminal(STDOUT_FILENO) ? size_of_terminal(STDOUT_FILENO).columns - 1 : SIZE_MAX;
  const bool color = wants_color(STDOUT_FILENO);
  std::vector<std::string> rows;
  for (const Line& line : page) {
    const bool indented = !line.label.empty() && columns >= 3 * kIndent;
    const std::string whole = indented || line.label.empty() ? line.text : line.label + ": " + line.text;
    std::string lead = indented ? fmt::format("  {:<{}}", line.label, kIndent - 2) : "";
    std::string_view rest = whole;
    do {
      std::string row = lead + std::string(take_line(rest, columns - lead.size()));
      if (color && line.style != Style::plain) {
        row = fmt::format("\x1b[{}m{}\x1b[0m", line.style == Style::heading ? 1 : 31, row);
      }
      rows.push_back(std::move(row));
      lead.assign(lead.size(), ' ');
    } while (!rest.empty());
  }
  return rows;
}

void show(const Page& page, bool in_place) {
  std::vector<std::string> rows = draw(page);
  if (in_place)
    rows.resize(std::min(rows.size(), std::max<size_t>(size_of_terminal(STDOUT_FILENO).rows, 2) - 1));
  std::string screen = in_place ? "\x1b[H" : "";
  for (const std::string& row : rows) screen += row + (in_place ? "\x1b[K\n" : "\n");
  print(in_place ? screen + "\x1b[J" : screen);
}

/// Runs until it is interrupted, and outlasts a restart of the daemon.
[[noreturn]] void watch(const Arguments& arguments) {
  const bool in_place = is_terminal(STDOUT_FILENO) && !arguments.json;
  for (bool first = true;; first = false) {
    try {
      const Json status = Json::parse(arguments.daemon().status_json());
      if (in_place && first) print("\x1b[2J");
      if (!in_place && !first && !arguments.json) print("\n");
      if (arguments.json) {
        print(status.dump() + '\n');
      } else {
        show(lay_out(status), in_place);
      }
    } catch (const client::Unreachable& error) {
      if (first) throw;
      if (in_place) {
        show({{"", error.what(), Style::trouble}}, true);
      } else {
        complain(error.what());
      }
    }
    flush_output();
    std::this_thread::sleep_for(kWatchInterval);
  }
}

}  // namespace

Exit run_status(const Arguments& arguments) {
  if (arguments.watch) watch(arguments);
  const std::string document = arguments.daemon().status_json();
  if (arguments.json) {
    print(document);
  } else {
    show(lay_out(Json::parse(document)), false);
  }
  return Exit::ok;
}

}  // namespace penstock::cli
