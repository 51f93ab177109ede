#include "config/keys.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/path.h"
#include "base/patterns.h"
#include "base/quantities.h"
#include "base/result.h"
#include "base/text.h"

namespace penstock::config {
namespace {

using namespace std::chrono_literals;

Result<link::Address> parse_listen(std::string_view text) {
  const std::string_view port =
      text.starts_with(':') || text.starts_with("*:") ? text.substr(text.find(':') + 1) : text;
  if (!port.empty() && port.find_first_not_of("0123456789") == std::string_view::npos) {
    return link::parse_address(fmt::format("0.0.0.0:{}", TRY(parse_count(port, 0, UINT16_MAX))));
  }
  return link::parse_address(text.substr(0, text.find_last_not_of('/') + 1));
}

/// One address of `to`.
struct Destination {
  link::Address peer;
  std::string inside;  ///< EXPORT[/SUBDIR]
};

Result<Destination> parse_destination(std::string_view text) {
  const Failure malformed =
      fail(EINVAL, R"("{}" is not HOST[:PORT]/EXPORT[/SUBDIR], like "storage1/data")", printable(text));
  if (text.find("://") != std::string_view::npos) return malformed;
  std::string_view host = pop_component(text);
  if (host.ends_with(':') && !host.ends_with("::")) host.remove_suffix(1);  // As for scp: "host:/export".
  std::string inside;
  while (!text.empty()) {
    const std::string_view name = pop_component(text);
    if (name == ".." || name.size() > kMaxNameBytes) return malformed;
    if (name != ".") inside = join_path(inside, name);
  }
  if (host.empty() || inside.empty()) return malformed;
  const link::Address peer = TRY(link::parse_address(host));
  if (peer.port == 0) return fail(EINVAL, "no receiver listens at port 0");
  return Destination{peer, inside};
}

/// As in "a/data, b/data". A subdirectory may have a comma, but is unlikely to repeat the export's name
/// behind it.
bool looks_like_two_destinations(std::string_view text) {
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos) return false;
  const Result<Destination> first = parse_destination(trim(text.substr(0, comma)));
  const Result<Destination> last = parse_destination(trim(text.substr(text.rfind(',') + 1)));
  return first && last && first->inside == last->inside;
}

Result<> add_destination(std::string_view text, Mount& mount) {
  if (text.find(',') < text.find('/') || looks_like_two_destinations(text))
    return fail(EINVAL, R"(write several as a list, like ["10.0.0.1/data", "10.0.1.1/data"])");
  const auto [peer, inside] = TRY(parse_destination(text));
  std::vector<link::Address>& peers = mount.send.peers;
  if (!peers.empty() && inside != mount.spool.destination) {
    return fail(
        EINVAL,
        R"(all addresses must lead to the same place, but one has "{}" and another "{}". Give the export )"
        "the same name on each receiver, or use two mounts.",
        printable(mount.spool.destination), printable(inside));
  }
  if (std::ranges::find(peers, peer) != peers.end())
    return fail(EINVAL, "{} is listed twice. For more connections, raise `workers`.", link::to_string(peer));
  if (peers.size() == link::kMaxWorkers) return fail(EINVAL, "give at most {} addresses", link::kMaxWorkers);
  mount.to += fmt::format("{}{}/{}", peers.empty() ? "" : ", ", link::to_string(peer), inside);
  peers.push_back(peer);
  mount.send.link.strands = peers.size();
  mount.spool.destination = inside;
  std::string_view rest = inside;
  mount.send.export_name = pop_component(rest);
  mount.send.subdirectory = rest;
  return {};
}

/// These are given at the top of the file, and a mount or the receiver may give them again.
Fields with_link_fields(Fields fields, link::Settings& link) {
  link::Timeouts& timeouts = link.timeouts;
  fields.insert(fields.end(),
                {{"transport", choice(link.transport, {kTransportNames.begin(), kTransportNames.end()})},
                 {"workers", count(link.workers, 1, link::kMaxWorkers)},
                 {"encrypt", flag(link.encrypt)},
                 {"buffer_size", size(link.buffer_bytes)},
                 {"buffer_count", count(link.window, 1, 256)},
                 {"traffic_class", count(link.traffic_class, 0, 255)},
                 {"connect_timeout", duration(timeouts.connect, 10ms)},
                 {"handshake_timeout", duration(timeouts.handshake, 10ms)},
                 {"heartbeat_interval", duration(timeouts.heartbeat, 10ms)},
                 {"heartbeat_timeout", duration(timeouts.silence, 100ms)},
                 {"reconnect_interval", duration(timeouts.longest_backoff, 100ms)}});
  return fields;
}

}  // namespace

Fields top_fields(Config& config, Inherited& inherited, const std::string& directory) {
  return with_link_fields({{"state_dir", path(config.state_dir, directory)},
                           {"socket", path(config.socket, directory)},
                           {"key_file", path(inherited.key_file, directory)},
                           {"log_level", choice(config.log_level, {"debug", "info", "warning", "error"})},
                           {"drain_timeout", duration(config.drain_timeout)},
                           {"io_uring", flag(inherited.io_uring)},
                           {"metrics_file", path(config.metrics_file, directory)},
                           {"metrics_interval", duration(config.metrics_interval, 1s)}},
                          inherited.link);
}

Fields key_fields(KeyFile& key, const std::string& directory) {
  return {{"name", word(key.name), "site-b"},
          {"file", path(key.path, directory), "/etc/penstock/site-b.key"}};
}

Fields receive_fields(receive::Options& options) {
  const auto listen = [&options](std::string_view text) -> Result<> {
    options.listen = TRY(parse_listen(text));
    return {};
  };
  return with_link_fields({{"listen", scalar(listen), "0.0.0.0:10480"},
                           {"max_links", count(options.link.links, 1, 256)},
                           {"direct_io", flag(options.direct_io)},
                           {"commit_threads", count(options.commit_threads, 1, 1024)},
                           {"time_slice", duration(options.time_slice, 10ms)},
                           {"temporary_lifetime", duration(options.temporary_lifetime, 1s)}},
                          options.link);
}

Fields export_fields(receive::ExportOptions& options, const std::string& directory) {
  return {{"name", word(options.name), "data"},
          {"path", path(options.path, directory), "/data"},
          {"mount_point", flag(options.mount_point)},
          {"allow_delete", flag(options.allow_delete)},
          {"overwrite", flag(options.overwrite)},
          {"allow_fetch", flag(options.allow_fetch)},
          {"allow_browse", flag(options.allow_browse)},
          {"read_back", flag(options.read_back)},
          {"keys", words(options.keys)},
          {"owners", choice(options.owners, {"receiver", "preserve"})},
          {"commit_log", path(options.commit_log, directory)}};
}

Fields mount_fields(Mount& mount, const std::string& directory) {
  const auto to = [&mount](std::string_view text) { return add_destination(text, mount); };
  return with_link_fields({{"path", path(mount.path, directory), "/mnt/outbox"},
                           {"to", one_or_more(to), "storage1/data"},
                           {"spool", path(mount.spool.directory, directory)},
                           {"spool_limit", size(mount.spool.limit_bytes)},
                           {"allow_other", flag(mount.allow_other)},
                           {"root_mode", mode(mount.spool.root_mode)},
                           {"settle", duration(mount.spool.settle)},
                           {"settle_temporary", duration(mount.spool.settle_temporary)},
                           {"stall_timeout", time_limit(mount.spool.stall_timeout)},
                           {"receipt_lifetime", time_limit(mount.spool.receipt_lifetime, 1ms)},
                           {"hold", words(mount.spool.hold)},
                           {"markers", words(mount.spool.markers, kMaxMarkerPatterns)},
                           {"live", words(mount.spool.live)},
                           {"live_interval", duration(mount.spool.live_interval, 10ms)},
                           {"checksums", sum_kinds(mount.spool.sums)},
                           {"close", choice(mount.spool.deliver_on_close, {"queue", "deliver"})},
                           {"hold_on_failed_exit", flag(mount.spool.hold_on_failed_exit)},
                           {"replace_unseen", flag(mount.spool.replace_unseen)},
                           {"view", choice(mount.spool.shows_destination, {"own", "destination"})},
                           {"rate_limit", rate(mount.send.rate_limit_bytes_per_second)},
                           {"idle_timeout", duration(mount.send.idle_timeout, 10ms)},
                           {"key", word(mount.key_name)}},
                          mount.send.link);
}

bool is_reloadable(std::string_view key) {
  return key == "log_level" || key == "rate_limit" || key == "key_file" || key == "key" ||
         key == "drain_timeout" || key == "spool_limit" || key == "to";
}

std::string advice_on(std::string_view key, const Fields& fields) {
  const auto is_in = [key](const Fields& table) {
    return std::ranges::find(table, key, &Field::key) != table.end();
  };
  Config config;
  Inherited inherited;
  Mount mount;
  receive::Options receive;
  receive::ExportOptions exported;
  if (is_in(top_fields(config, inherited, "")))
    return " It belongs at the top of the file, above the first table.";
  if (is_in(receive_fields(receive))) return " It belongs under [receive].";
  if (is_in(mount_fields(mount, ""))) return " It belongs under [[mount]].";
  if (is_in(export_fields(exported, ""))) return " It belongs under [[export]].";
  std::vector<std::string_view> keys;
  for (const Field& field : fields) keys.push_back(field.key);
  const std::string near = suggestion(key, keys);
  return near.empty() ? fmt::format(" The keys here are {}.", fmt::join(keys, ", ")) : near;
}

}  // namespace penstock::config
