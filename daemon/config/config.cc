#include "config/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/frame_socket.h"
#include "common/control/paths.h"
#include "common/control/words.h"
#include "config/keys.h"
#include "link/rdma_support.h"

namespace penstock::config {
namespace {

constexpr std::string_view kDefaultKeyName = "default";
constexpr const char* kDefaultKeyFile = "/etc/penstock/key";

class Parser {
 public:
  explicit Parser(const std::string& file) : directory_(parent_of(file).empty() ? "/" : parent_of(file)) {
    config_.file = file;
    config_.socket = protocol::kDefaultSocket;
    inherited_.link.workers = link::default_workers();
  }

  Result<Config> run(const Document& document) {
    TRY(read(document.top, top_fields(config_, inherited_, directory_)));
    link::Settings inherited = inherited_.link;
    TRY(finish_link(document.top, inherited));
    for (const Table& table : document.tables) {
      if (table.name == "key") TRY(read(table, key_fields(config_.keys.emplace_back(), directory_)));
    }
    if (!inherited_.key_file.empty() || config_.keys.empty()) {
      config_.keys.insert(config_.keys.begin(),
                          {std::string(kDefaultKeyName),
                           inherited_.key_file.empty() ? kDefaultKeyFile : inherited_.key_file});
    }
    for (const Table& table : document.tables) TRY(add_table(table));
    TRY(check_whole());
    return std::move(config_);
  }

 private:
  Failure mistake(int line, std::string_view message) const {
    return config::mistake(config_.file, line, message);
  }

  /// The line of a key, or else of its table.
  static int line_of(const Table& table, std::string_view key) {
    const auto found = std::ranges::find(table.settings, key, &Setting::key);
    return found == table.settings.end() ? table.line : found->line;
  }

  static bool gives(const Table& table, std::string_view key) {
    return std::ranges::find(table.settings, key, &Setting::key) != table.settings.end();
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
    names.reserve(config_.keys.size());
    for (const KeyFile& file : config_.keys) names.emplace_back(file.name);
    if (std::ranges::find(names, name) != names.end()) return {};
    return mistake(line_of(table, key),
                   fmt::format("{}: no [[key]] is named \"{}\", and key_file is named \"{}\".{}", key,
                               printable(name), kDefaultKeyName, suggestion(name, names)));
  }

  disk::Method disk_method() const {
    return inherited_.io_uring ? disk::Method::io_uring : disk::Method::plain;
  }

  Result<> add_mount(const Table& table) {
    Mount mount{.key_name = config_.keys.front().name,
                .allow_other = ::geteuid() == 0,
                .send = {.link = inherited_.link, .disk = disk_method()},
                .line = table.line};
    TRY(read(table, mount_fields(mount, directory_)));
    TRY(finish_link(table, mount.send.link));
    TRY(check_key_name(table, "key", mount.key_name));
    if (const uint64_t limit = mount.spool.limit_bytes; limit != 0 && limit < spool::kPageBytes) {
      return mistake(
          line_of(table, "spool_limit"),
          fmt::format("spool_limit: no file fits in {0} bytes. Give a unit, as in \"{0}GiB\".", limit));
    }
    if (mount.allow_other && !gives(table, "root_mode")) mount.spool.root_mode = 01777;
    config_.mounts.push_back(std::move(mount));
    return {};
  }

  Result<> add_export(const Table& table) {
    receive::ExportOptions options;
    TRY(read(table, export_fields(options, directory_)));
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
    config_.receive = {.link = inherited_.link, .disk = disk_method()};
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

  const std::string directory_;
  Config config_;
  Inherited inherited_;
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

void put_rdma_first(Config& config) {
  const auto may_use_rdma = [](const link::Settings& link) {
    return link.transport != link::TransportChoice::tcp;
  };
  const bool has_rdma =
      (config.receive && may_use_rdma(config.receive->link)) ||
      std::ranges::any_of(config.mounts, [&](const Mount& one) { return may_use_rdma(one.send.link); });
  if (!has_rdma || link::check_locked_memory(UINT64_MAX)) return;
  const auto hold_back = [](disk::Method& method) {
    if (method == disk::Method::io_uring) method = disk::Method::io_uring_unregistered;
  };
  for (Mount& mount : config.mounts) hold_back(mount.send.disk);
  if (config.receive) hold_back(config.receive->disk);
}

std::string describe(const Config& config) {
  const auto limit = [](uint64_t bytes, std::string_view unit) {
    return bytes == 0 ? "none" : format_bytes(bytes) + std::string(unit);
  };
  const auto over = [](const link::Settings& link) {
    return fmt::format("transport {}, {}{}", kTransportNames.at(static_cast<size_t>(link.transport)),
                       protocol::count_of(link.workers, "worker"), link.encrypt ? ", encrypted" : "");
  };
  std::string text = "The configuration is valid.\n";
  for (const Mount& mount : config.mounts) {
    text +=
        fmt::format("mount {} -> {}, {}\n  spool {}, limit {}, rate limit {}\n", printable(mount.path),
                    printable(mount.to), over(mount.send.link), printable(mount.spool.directory),
                    limit(mount.spool.limit_bytes, ""), limit(mount.send.rate_limit_bytes_per_second, "/s"));
    for (const SumKind kind : mount.spool.sums.list())
      text += fmt::format("  each file gets its {}\n", to_string(kind));
    if (const std::optional<Duration> lifetime = mount.spool.receipt_lifetime)
      text += fmt::format("  delivered names are forgotten after {}\n", format_duration(*lifetime));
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
