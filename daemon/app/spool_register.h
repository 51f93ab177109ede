#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "base/result.h"
#include "control/host.h"

namespace penstock {

/// Which spools may have undelivered files: one small file for each, in `state_dir`. Without it, a change of
/// `spool` or `path`, or a disk that is not mounted, would bring an empty spool, and `wait` would succeed.
/// Thread-safe.
class SpoolRegister {
 public:
  /// Every spool that is entered already is stray until it is entered again.
  Result<> open(const std::string& state_dir);

  /// Durable on return.
  Result<> enter(std::string_view spool_id, const std::string& mount, const std::string& directory);
  /// For a spool that has nothing left to deliver.
  void strike(std::string_view spool_id) const;

  std::vector<control::StraySpool> strays() const;
  /// Those of one mount, or with an empty path, all.
  void give_up_strays(const std::string& mount);

 private:
  std::string path_;
  mutable Mutex mutex_;
  std::map<std::string, control::StraySpool> strays_ GUARDED_BY(mutex_);  ///< By the name of the file.
};

}  // namespace penstock
