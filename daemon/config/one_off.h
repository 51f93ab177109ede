#pragma once

// The configurations that a command line stands for. All else has its default.

#include <string>

#include "base/result.h"
#include "config/config.h"

namespace penstock::config {

struct OneOff {
  std::string key_file;
  bool encrypt = false;
};

/// `penstock serve`. The one export can be browsed, and has the base name of `directory`.
Result<Config> for_serving(const OneOff& settings, const std::string& listen, const std::string& directory);

/// One mount, without a path or a spool. `to` is HOST[:PORT]/EXPORT.
Result<Config> for_sending(const OneOff& settings, const std::string& to);

}  // namespace penstock::config
