#pragma once

// The keys of each table, and where their values go. Relative paths count from `directory`.

#include <array>
#include <string>
#include <string_view>

#include "config/config.h"
#include "config/fields.h"

namespace penstock::config {

/// Indexed by link::TransportChoice.
constexpr std::array<std::string_view, 3> kTransportNames = {"auto", "rdma", "tcp"};

/// What the top of the file says for the tables below it.
struct Inherited {
  std::string key_file;
  bool io_uring = true;
  link::Settings link;
};

Fields top_fields(Config& config, Inherited& inherited, const std::string& directory);
Fields key_fields(KeyFile& key, const std::string& directory);
Fields receive_fields(receive::Options& options);
Fields export_fields(receive::ExportOptions& options, const std::string& directory);
Fields mount_fields(Mount& mount, const std::string& directory);

/// Whether a reload applies the key.
bool is_reloadable(std::string_view key);

/// For a key that is not among `fields`: the table where it belongs, or else the nearest of them.
std::string advice_on(std::string_view key, const Fields& fields);

}  // namespace penstock::config
