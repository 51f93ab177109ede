#pragma once

#include <cstddef>
#include <string>

#include "base/result.h"

namespace penstock::link {

constexpr size_t kKeyBytes = 32;

/// A shared secret. Its name is local: two ends that hold one secret may call it differently.
struct Key {
  std::string name;
  std::string secret;  ///< kKeyBytes random bytes.
  bool operator==(const Key&) const = default;
};

/// Writes a new random key, durably and with mode 0600. Fails with EEXIST rather than replace anything.
Result<> generate_key_file(const std::string& path);

/// Reads a file that generate_key_file() wrote. Fails with EACCES if its group or others have access to it.
Result<Key> load_key_file(const std::string& path, std::string name = "default");

}  // namespace penstock::link
