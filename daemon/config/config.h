#pragma once

// The configuration file. Every error names the file, the line and the key, and says what to write instead.

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "base/result.h"
#include "receive/options.h"
#include "send/sender.h"
#include "spool/api/options.h"

namespace penstock::config {

constexpr const char* kDefaultFile = "/etc/penstock/penstock.toml";

struct KeyFile {
  std::string name;
  std::string path;
};

struct Mount {
  std::string path;
  std::string to;  ///< As HOST:PORT/EXPORT[/SUBDIR]; several are joined by ", ".
  std::string key_name;
  bool allow_other = false;
  spool::Options spool;
  send::Options send;  ///< Without keys.
  int line = 0;
};

struct Config {
  std::string file;
  std::string state_dir = "/var/lib/penstock";
  std::string socket;
  std::vector<KeyFile> keys;
  log::Level log_level = log::Level::info;
  Duration drain_timeout = std::chrono::seconds(60);
  std::string metrics_file;  ///< Empty: none.
  Duration metrics_interval = std::chrono::seconds(15);
  std::vector<Mount> mounts;
  std::optional<receive::Options> receive;  ///< Without keys.
  std::vector<int> export_lines;

  /// All the settings that a reload does not apply. If it differs, the daemon needs a restart.
  std::string fixed_settings;
};

/// Reads the text of `file`, an absolute path, from whose directory relative paths count. Touches no file.
Result<Config> parse(std::string_view text, const std::string& file);

/// Reads and parses the file.
Result<Config> read(const std::string& file);

/// Makes the paths canonical, gives each spool its place, and refuses places that would form a loop or put
/// the daemon's own files within reach of a peer. Call it before mounting, since it looks paths up.
Result<> resolve_places(Config& config);

/// io_uring and RDMA draw on the same locked memory, and only RDMA cannot do without. So where that memory is
/// limited and RDMA may be used, this has io_uring leave it alone.
void put_rdma_first(Config& config);

/// What the daemon would do, in a few lines, so that a person can see that the file was read as meant.
std::string describe(const Config& config);

Result<std::vector<link::Key>> load_keys(const Config& config);

/// The key with which `mount` dials, as the list that a sender takes.
std::vector<link::Key> keys_for(const Mount& mount, const std::vector<link::Key>& keys);

}  // namespace penstock::config
