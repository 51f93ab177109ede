#pragma once

// Whose directories a request may use as their owners could; see Provenance::directory_owners.

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"

namespace penstock::receive {

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;
  auto operator<=>(const FileId&) const = default;
};

/// The directories that one link has lately given to other owners. In `echo x > d/f; chown user d` the chown
/// may overtake the file, whose request was made too early to name the new owner. Thread-safe.
class Handovers {
 public:
  /// Call before the chown.
  void note(FileId directory, uint32_t from, uint32_t to);
  /// Who had `directory` before the link gave it to `owner`. Nobody, if it did not.
  std::vector<uint32_t> before(FileId directory, uint32_t owner) const;

 private:
  mutable Mutex mutex_;
  std::map<FileId, std::vector<uint32_t>> owners_ GUARDED_BY(mutex_);  ///< All that it has had.
  std::deque<FileId> oldest_first_ GUARDED_BY(mutex_);
};

/// For one request to an export that preserves owners.
struct Lenders {
  uint32_t user = 0;  ///< Who makes the request. Root is squashed, here and in the next.
  std::set<std::pair<std::string, uint32_t>> named;  ///< Each owner with the path of the directory.
  std::shared_ptr<const Handovers> handovers;

  /// An owner of one directory lends no other: a user can `mkdir` any name that the mount does not list.
  bool has(const std::string& path, uint32_t uid) const { return named.contains({path, uid}); }
  /// Whether `directory`, at `path`, came to `owner` from the user or from one whom the request names.
  bool have_handed_over(FileId directory, const std::string& path, uint32_t owner) const;
};

}  // namespace penstock::receive
