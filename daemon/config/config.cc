#include "config/config.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/path.h"
#include "base/text.h"
#include "config/fields.h"
#include "protocol/channel.h"
#include "protocol/paths.h"

namespace penstock::config {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kDefaultKeyName = "default";
constexpr std::array<std::string_view, 3> kTransportNames = {"auto", "rdma", "tcp"};
constexpr const char* kDefaultKeyFile = "/etc/penstock/key";

Result<link::Address> parse_listen(std::string_view text) {
  const std::string_view port =
      text.starts_with(':') || text.starts_with("*:") ? text.substr(text.find(':') + 1) : text;
  if (parse_count(port, 0, UINT16_MAX)) return link::parse_address(fmt::format("0.0.0.0:{}", port));
  return link::parse_address(text.substr(0, text.find_last_not_of('/') + 1));
}

Result<> parse_destination(std::string_view text, Mount& mount) {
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
  mount.send.peer = TRY(link::parse_address(host));
  if (mount.send.peer.port == 0) return fail(EINVAL, "no receiver listens at port 0");
  mount.spool.destination = inside;
  mount.to = link::to_string(mount.send.peer) + '/' + inside;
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

class Parser {
 public:
  explicit Parser(const std::string& file) : directory_(parent_of(file).empty() ? "/" : parent_of(file)) {
    config_.file = file;
    config_.socket = protocol::kDefaultSocket;
  }

  Result<Config> run(const Document& document) {
    TRY(read(document.top, top_fields()));
    for (const Table& table : document.tables) {
      if (table.name == "key") TRY(read(table, key_fields(config_.keys.emplace_back())));
    }
    if (!key_file_.empty() || config_.keys.empty()) {
      config_.keys.insert(config_.keys.begin(),
                          {std::string(kDefaultKeyName), key_file_.empty() ? kDefaultKeyFile : key_file_});
    }
    for (const Table& table : document.tables) TRY(add_table(table));
    TRY(check_whole());
    return std::move(config_);
  }

 private:
  Fields top_fields() {
    return with_link_fields({{"state_dir", path(config_.state_dir, directory_)},
                             {"socket", path(config_.socket, directory_)},
                             {"key_file", path(key_file_, directory_)},
                             {"log_level", choice(config_.log_level, {"debug", "info", "warning", "error"})},
                             {"drain_timeout", duration(config_.drain_timeout)},
                             {"io_uring", flag(io_uring_)},
                             {"metrics_file", path(config_.metrics_file, directory_)},
                             {"metrics_interval", duration(config_.metrics_interval, 1s)}},
                            link_);
  }

  Fields key_fields(KeyFile& key) const {
    return {{"name", word(key.name), "site-b"},
            {"file", path(key.path, directory_), "/etc/penstock/site-b.key"}};
  }

  static Fields receive_fields(receive::Options& options) {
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

  Fields export_fields(receive::ExportOptions& options) const {
    return {{"name", word(options.name), "data"},
            {"path", path(options.path, directory_), "/data"},
            {"allow_delete", flag(options.allow_delete)},
            {"overwrite", flag(options.overwrite)},
            {"allow_fetch", flag(options.allow_fetch)},
            {"keys", words(options.keys)},
            {"owners", choice(options.owners, {"receiver", "preserve"})},
            {"commit_log", path(options.commit_log, directory_)}};
  }

  Fields mount_fields(Mount& mount) const {
    const auto to = [&mount](std::string_view text) { return parse_destination(text, mount); };
    return with_link_fields({{"path", path(mount.path, directory_), "/mnt/outbox"},
                             {"to", scalar(to), "storage1/data"},
                             {"spool", path(mount.spool.directory, directory_)},
                             {"spool_limit", size(mount.spool.limit_bytes)},
                             {"allow_other", flag(mount.allow_other)},
                             {"root_mode", mode(mount.spool.root_mode)},
                             {"settle", duration(mount.spool.settle)},
                             {"settle_temporary", duration(mount.spool.settle_temporary)},
                             {"stall_timeout", duration(mount.spool.stall_timeout)},
                             {"hold", words(mount.spool.hold)},
                             {"close", choice(mount.spool.deliver_on_close, {"queue", "deliver"})},
                             {"hold_on_failed_exit", flag(mount.spool.hold_on_failed_exit)},
                             {"rate_limit", rate(mount.send.rate_limit_bytes_per_second)},
                             {"idle_timeout", duration(mount.send.idle_timeout, 10ms)},
                             {"key", word(mount.key_name)}},
                            mount.send.link);
  }

  Failure mistake(int line, std::string_view message) const {
    return config::mistake(config_.file, line, message);
  }

  static bool knows(const Fields& fields, std::string_view key) {
    return std::ranges::find(fields, key, &Field::key) != fields.end();
  }

  /// The line of a key, or else of its table.
  static int line_of(const Table& table, std::string_view key) {
    const auto found = std::ranges::find(table.settings, key, &Setting::key);
    return found == table.settings.end() ? table.line : found->line;
  }

  static bool gives(const Table& table, std::string_view key) {
    return std::ranges::find(table.settings, key, &Setting::key) != table.settings.end();
  }

  /// Where a key would be understood, or else the nearest of `fields`.
  std::string advice_on(std::string_view key, const Fields& fields) {
    Mount mount;
    receive::Options receive;
    receive::ExportOptions exported;
    if (knows(top_fields(), key)) return " It belongs at the top of the file, above the first table.";
    if (knows(receive_fields(receive), key)) return " It belongs under [receive].";
    if (knows(mount_fields(mount), key)) return " It belongs under [[mount]].";
    if (knows(export_fields(exported), key)) return " It belongs under [[export]].";
    std::vector<std::string_view> keys;
    for (const Field& field : fields) keys.push_back(field.key);
    const std::string near = suggestion(key, keys);
    return near.empty() ? fmt::format(" The keys here are {}.", fmt::join(keys, ", ")) : near;
  }

  Result<> read(const Table& table, const Fields& fields) {
    const bool reloadable = table.name == "key";
    if (!reloadable) config_.fixed_settings += fmt::format("[{}]\n", table.name);
    for (const Setting& setting : table.settings) {
      const auto field = std::ranges::find(fields, setting.key, &Field::key);
      if (field == fields.end()) {
        return mistake(setting.line, fmt::format("unknown key `{}`.{}", printable(setting.key),
                                                 advice_on(setting.key, fields)));
      }
      if (const Result<> taken = field->read(setting); !taken) {
        return mistake(setting.line, setting.key + ": " + taken.error().message);
      }
      if (!reloadable && !is_reloadable(setting.key)) {
        config_.fixed_settings += fmt::format("{}={}\n", setting.key, fmt::join(setting.values, "\n"));
      }
    }
    for (const Field& field : fields) {
      if (field.example.empty() || gives(table, field.key)) continue;
      return mistake(table.line, fmt::format("this {} needs `{}`, as in {} = \"{}\"",
                                             table.name == "receive" ? "table" : table.name, field.key,
                                             field.key, field.example));
    }
    return {};
  }

  Result<> finish_link(const Table& table, link::Settings& link) const {
    link.timeouts.heartbeat = std::min(link.timeouts.heartbeat, link.timeouts.silence / 4);
    const Result<> valid = link::validate(link);
    return valid ? Result<>() : mistake(line_of(table, "buffer_size"), valid.error().message);
  }

  Result<> check_key_name(const Table& table, std::string_view key, const std::string& name) const {
    std::vector<std::string_view> names;
    for (const KeyFile& file : config_.keys) names.emplace_back(file.name);
    if (std::ranges::find(names, name) != names.end()) return {};
    return mistake(line_of(table, key),
                   fmt::format("{}: no [[key]] is named \"{}\", and key_file is named \"{}\".{}", key,
                               printable(name), kDefaultKeyName, suggestion(name, names)));
  }

  disk::Method disk_method() const { return io_uring_ ? disk::Method::io_uring : disk::Method::plain; }

  Result<> add_mount(const Table& table) {
    Mount mount{.key_name = config_.keys.front().name,
                .allow_other = ::geteuid() == 0,
                .send = {.link = link_, .disk = disk_method()},
                .line = table.line};
    TRY(read(table, mount_fields(mount)));
    TRY(finish_link(table, mount.send.link));
    TRY(check_key_name(table, "key", mount.key_name));
    if (mount.allow_other && !gives(table, "root_mode")) mount.spool.root_mode = 01777;
    config_.mounts.push_back(std::move(mount));
    return {};
  }

  Result<> add_export(const Table& table) {
    receive::ExportOptions options;
    TRY(read(table, export_fields(options)));
    if (gives(table, "keys") && options.keys.empty()) {
      return mistake(line_of(table, "keys"),
                     "keys: the list is empty. Name a key, or leave it out to admit all.");
    }
    for (const std::string& name : options.keys) TRY(check_key_name(table, "keys", name));
    if (std::ranges::find(exports_, options.name, &receive::ExportOptions::name) != exports_.end()) {
      return mistake(line_of(table, "name"),
                     fmt::format("name: two exports are named \"{}\"", printable(options.name)));
    }
    exports_.push_back(std::move(options));
    config_.export_lines.push_back(table.line);
    return {};
  }

  Result<> add_receiver(const Table& table) {
    if (config_.receive) return mistake(table.line, "a daemon has only one [receive]");
    receive_line_ = table.line;
    config_.receive = {.link = link_, .disk = disk_method()};
    TRY(read(table, receive_fields(*config_.receive)));
    return finish_link(table, config_.receive->link);
  }

  Result<> add_table(const Table& table) {
    if (table.name == "key") return {};
    if (table.name == "mount") return add_mount(table);
    if (table.name == "export") return add_export(table);
    if (table.name == "receive") return add_receiver(table);
    return mistake(
        table.line,
        fmt::format("unknown table `{}`. The tables are [receive], [[export]], [[mount]] and [[key]].{}",
                    printable(table.name), suggestion(table.name, {"receive", "export", "mount", "key"})));
  }

  Result<> check_whole() {
    if (!exports_.empty() && !config_.receive) {
      return mistake(config_.export_lines.front(), "an export needs a table [receive] with `listen`");
    }
    if (config_.receive && exports_.empty())
      return mistake(receive_line_, "[receive] needs at least one [[export]]");
    if (config_.mounts.empty() && !config_.receive) {
      return mistake(
          0, "there is nothing to do. Add a [[mount]] to send, or [receive] and an [[export]] to receive.");
    }
    if (const Result<sockaddr_un> fits = protocol::socket_address(config_.socket); !fits) {
      return mistake(0, "socket: " + fits.error().message);
    }
    if (config_.receive) config_.receive->exports = std::move(exports_);
    return {};
  }

  static bool is_reloadable(std::string_view key) {
    return key == "log_level" || key == "rate_limit" || key == "key_file" || key == "key" ||
           key == "drain_timeout";
  }

  const std::string directory_;
  Config config_;
  std::string key_file_;
  bool io_uring_ = true;
  link::Settings link_;
  std::vector<receive::ExportOptions> exports_;
  int receive_line_ = 0;
};

}  // namespace

Result<Config> parse(std::string_view text, const std::string& file) {
  return Parser(file).run(TRY(parse_document(text, file)));
}

Result<Config> read(const std::string& file) {
  const Result<std::string> text = read_small_file(file);
  if (!text && text.error().code == ENOENT) {
    return fail(ENOENT, "{}. Write it as penstock.toml(5) shows, or name another with --config.",
                text.error().message);
  }
  if (!text) return fail(text.error());
  // Its own name is not resolved: a link that is pointed at a new file must work for a reload.
  return parse(*text, file.starts_with('/') ? file : join_path(TRY(protocol::resolve_fully(".")), file));
}

std::string describe(const Config& config) {
  const auto limit = [](uint64_t bytes, std::string_view unit) {
    return bytes == 0 ? "none" : format_bytes(bytes) + std::string(unit);
  };
  const auto over = [](const link::Settings& link) {
    return fmt::format("transport {}{}", kTransportNames.at(static_cast<size_t>(link.transport)),
                       link.encrypt ? ", encrypted" : "");
  };
  std::string text = "The configuration is valid.\n";
  for (const Mount& mount : config.mounts) {
    text +=
        fmt::format("mount {} -> {}, {}\n  spool {}, limit {}, rate limit {}\n", printable(mount.path),
                    printable(mount.to), over(mount.send.link), printable(mount.spool.directory),
                    limit(mount.spool.limit_bytes, ""), limit(mount.send.rate_limit_bytes_per_second, "/s"));
  }
  if (!config.receive) return text;
  text +=
      fmt::format("receive at {}, {}\n", link::to_string(config.receive->listen), over(config.receive->link));
  for (const receive::ExportOptions& exported : config.receive->exports) {
    text += fmt::format("  export {} = {}, allow_delete {}, overwrite {}\n", printable(exported.name),
                        printable(exported.path), exported.allow_delete, exported.overwrite);
  }
  return text;
}

Result<std::vector<link::Key>> load_keys(const Config& config) {
  std::vector<link::Key> keys;
  keys.reserve(config.keys.size());
  for (const KeyFile& file : config.keys) keys.push_back(TRY(link::load_key_file(file.path, file.name)));
  return keys;
}

std::vector<link::Key> keys_for(const Mount& mount, const std::vector<link::Key>& keys) {
  const auto key = std::ranges::find(keys, mount.key_name, &link::Key::name);
  CHECK(key != keys.end());
  return {*key};
}

}  // namespace penstock::config
