#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "library/gateway.h"
#include "library/put_sources.h"

namespace penstock::client {

/// Makes the directories and symbolic links of a put: through the mount as any program would, or for an
/// address by commands. A failure shows at once or in await(). For one thread.
class NameWriter {
 public:
  static std::unique_ptr<NameWriter> through(const Gateway& gateway);
  virtual ~NameWriter() = default;

  /// ENOENT, with a remedy, if it is missing.
  virtual Result<> require_directory(const std::string& path) = 0;
  /// With those that are missing above it, and with the permissions that the umask leaves.
  virtual Result<> make_parents(const std::string& directory) = 0;

  /// Returns whether the directory is this user's to give attributes to.
  virtual Result<bool> make_directory(const Source& source) = 0;
  virtual Result<> set_attributes(const Source& directory) = 0;
  virtual Result<> make_link(const Source& source, const std::string& text) = 0;

  /// Returns, before the deadline with true, once files may be put into the directories so far.
  virtual bool catch_up() = 0;
  /// Until all so far is delivered, or cannot be. It lies in `trees`.
  virtual WaitResult await(const std::vector<std::string>& trees,
                           const std::function<void(const Progress&)>& on_progress) = 0;
};

/// Those that a new file or directory gets of `permissions`.
mode_t without_umask(mode_t permissions);

}  // namespace penstock::client
