#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/stamp.h"
#include "library/call.h"

namespace penstock::client {

/// An object of the source, reached through its open directory so that no link on the way can be swapped.
struct Entry {
  int directory = AT_FDCWD;
  std::string name;
  std::string path;  ///< For messages and removal.
};

/// How a watch wants one name sent.
struct Finished {
  struct stat status{};       ///< As its scan has found it. If it is otherwise now, it is not finished.
  std::string name;           ///< At the destination.
  bool spares_other = false;  ///< As in protocol::PutTerms.
  bool was_changed = false;   ///< So that the same size and time prove nothing.
};

/// The part of a tree that is to be sent.
struct Selection {
  /// The one for a relative path, which is made if need be. Empty and "." components count for nothing.
  Selection& at(std::string_view path);

  std::map<std::string, Selection> children;
  bool is_listed = false;  ///< Itself, and not merely as the way to another.
  std::optional<Finished> finished;
};

/// A local file, directory or symbolic link, as it was when it was read.
struct Source {
  std::string path;
  std::string target;  ///< Canonical.
  struct stat status{};
  std::string in_transfer;               ///< What exclusions are matched with, if there are any.
  const Selection* selection = nullptr;  ///< Without one, all of it is sent.
  bool may_be_there = false;             ///< As in protocol::PutTerms.

  const Finished* finished() const {
    return selection != nullptr && selection->finished ? &*selection->finished : nullptr;
  }
  bool spares_other() const { return finished() != nullptr && finished()->spares_other; }
};

/// Whether two looks have found one file with nothing done to it in between.
bool is_untouched(const struct stat& now, const struct stat& then);

/// Of regular files.
struct Tally {
  uint64_t files = 0;
  uint64_t bytes = 0;

  void add(Tally more);
  /// Stops at zero.
  void subtract(Tally part);
};

Tally tally_of(const Source& source);

/// For asking whether `target` has this source.
Stamp stamp_of(const Source& source, std::string target, std::string link_text);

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
  PutSources(bool follows_links, const std::vector<Mount>& mounts)
      : follows_links_(follows_links), mounts_(mounts) {}

  Result<struct stat> examine(const Entry& entry) const;
  Result<Fd> open_file(const Entry& entry) const;
  static Result<std::string> read_link(const Entry& entry);
  static Result<Fd> open_directory(const Entry& entry);
  /// Sorted.
  static Result<std::vector<std::string>> names_in(const Fd& directory, const std::string& path);

  static Result<Bookmark> bookmark(const Entry& entry);
  /// Calls `take` with the entry, unless `path` now leads to another directory or to another object than
  /// `then`.
  Result<> return_to(const Bookmark& bookmark, const std::string& path, const struct stat& then,
                     const std::function<Result<>(const Entry&)>& take) const;

 private:
  const bool follows_links_;
  const std::vector<Mount>& mounts_;
};

}  // namespace penstock::client
