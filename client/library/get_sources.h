#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>
#include <string>

#include "base/result.h"
#include "library/gateway.h"

namespace penstock::client {

/// The tree that a get reads: through the mount as any program would, or for an address by commands. Paths
/// are canonical, and no symbolic link is followed. For one thread.
class GetSources {
 public:
  using Visitor = std::function<bool(const std::string& name, const Result<struct stat>& status)>;

  static std::unique_ptr<GetSources> through(const Gateway& gateway);
  virtual ~GetSources() = default;

  virtual Result<struct stat> examine(const std::string& path) = 0;
  virtual Result<std::string> read_link(const std::string& path) = 0;
  /// Until `visit` returns false.
  virtual Result<> for_each_child(const std::string& directory, const Visitor& visit) = 0;
};

/// Type, permissions, size and times.
struct stat status_of(const protocol::File& file);

}  // namespace penstock::client
