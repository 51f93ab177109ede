#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "library/call.h"

namespace penstock::client {

/// An object of the source, reached through its open directory so that no link on the way can be swapped.
struct Entry {
  int directory = AT_FDCWD;
  std::string name;
  std::string path;  ///< For messages and removal.
};

/// Of regular files.
struct Tally {
  uint64_t files = 0;
  uint64_t bytes = 0;

  void add(Tally more);
  /// Stops at zero.
  void subtract(Tally part);
};

/// Leads back to an Entry after its directory has been closed.
struct Bookmark {
  std::string name;
  bool is_argument = false;  ///< Then `name` is a path, and there is no directory.
  dev_t directory_device = 0;
  ino_t directory_inode = 0;

  bool operator==(const Bookmark&) const = default;
};

/// Reads the trees that a put sends.
class PutSources {
 public:
  PutSources(const PutOptions& options, const std::vector<Mount>& mounts)
      : options_(options), mounts_(mounts) {}

  Result<struct stat> examine(const Entry& entry) const;
  Result<Fd> open_file(const Entry& entry) const;
  static Result<std::string> read_link(const Entry& entry);
  /// In the order of their names, until `take` returns false.
  static Result<> for_each_child(const Entry& entry, const std::function<bool(const Entry&)>& take);
  /// What cannot be read counts for nothing.
  Tally measure(const Entry& entry) const;

  static Result<Bookmark> bookmark(const Entry& entry);
  /// Calls `take` with the entry, unless `path` now leads to another directory or to another object than
  /// `then`.
  Result<> return_to(const Bookmark& bookmark, const std::string& path, const struct stat& then,
                     const std::function<Result<>(const Entry&)>& take) const;

 private:
  /// As with cp, only a put without -r follows links.
  bool follows_links() const { return !options_.recursive && !options_.remove_source; }

  const PutOptions& options_;
  const std::vector<Mount>& mounts_;
};

}  // namespace penstock::client
