#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "penstock/client.h"

namespace penstock::cli {

enum class Exit { ok = 0, failed = 1, usage = 2, timed_out = 3, no_daemon = 4 };

/// The command line. Each command reads the fields that it has flags for.
struct Arguments {
  std::string socket = client::default_socket();
  std::vector<std::string> paths;
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::chrono::milliseconds> older_than;
  std::optional<std::chrono::milliseconds> min_age;
  std::optional<client::State> state;
  std::vector<std::string> excludes;
  std::vector<std::string> checksums;
  std::optional<std::string> files_from;
  std::string key_file;
  std::string listen;
  std::string config;
  uint64_t size_bytes = kGiB;
  bool json = false;
  bool watch = false;
  bool strict = false;
  bool recursive = false;
  bool parents = false;
  bool remove_source = false;
  bool verbose = false;
  bool update = false;
  bool dry_run = false;
  bool from0 = false;
  bool encrypt = false;

  client::Client daemon() const { return client::Client(socket); }
};

/// Does `step` for each path, or once for all mounts if there is none. A bad path does not stop the rest.
Exit for_each_path(
    const Arguments& arguments, const std::function<void(const client::Client::Scope&)>& step,
    const std::function<void(const std::string& path, const std::string& message)>& on_failure);

// Each may throw client::Error.
Exit run_status(const Arguments& arguments);
Exit run_wait(const Arguments& arguments);
Exit run_ls(const Arguments& arguments);
Exit run_put(const Arguments& arguments);
Exit run_get(const Arguments& arguments);
Exit run_verify(const Arguments& arguments);
Exit run_sum(const Arguments& arguments);
Exit run_manifest(const Arguments& arguments);
Exit run_publish(const Arguments& arguments);
Exit run_discard(const Arguments& arguments);
Exit run_forget(const Arguments& arguments);
Exit run_retry(const Arguments& arguments);
Exit run_pause(const Arguments& arguments);
Exit run_resume(const Arguments& arguments);
Exit run_acknowledge(const Arguments& arguments);
Exit run_metrics(const Arguments& arguments);
Exit run_bench(const Arguments& arguments);
Exit run_keygen(const Arguments& arguments);
Exit run_serve(const Arguments& arguments);
Exit run_doctor(const Arguments& arguments);

}  // namespace penstock::cli
