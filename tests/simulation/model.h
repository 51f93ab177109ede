#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"

namespace penstock::simulation {

/// A file, directory or symbolic link, under whatever names.
struct Object {
  /// What writers have sealed or puts have offered, oldest first. Only a regular file has more than one.
  struct Version {
    Digest digest;
    bool is_empty = false;
  };

  bool is_whole() const { return !is_open && !is_in_doubt && !is_being_put; }
  uint64_t size_bytes() const;

  mode_t type = 0;
  Fd pin;  ///< Keeps its inode number from being used again.
  std::vector<Version> versions;
  bool is_open = false;
  bool is_in_doubt = false;  ///< It is held, or will be once it is closed.
  bool is_being_put = false;
  /// The bytes that `discard` brings back, if nothing has happened that makes it do more than that.
  std::optional<std::string> good_content;
};

/// What the mount should show, as a plain directory, and what each path has shown before. Make each change
/// in that directory and call update(), and only then make it through the mount.
class Model {
 public:
  struct Entry {
    bool operator==(const Entry&) const = default;

    Object* object = nullptr;
    mode_t mode = 0;
    size_t version_count = 0;
    bool is_whole = false;
  };

  explicit Model(std::string root);

  std::string at(std::string_view path) const { return join_path(root_, path); }
  struct stat status(std::string_view path) const;
  void update();
  std::function<void()> on_update;
  /// What `file` has now becomes its next version.
  void add_version(Object& file);
  /// Call it before update(). `echo new > x; mv x d/f; mv d e` may show the earlier d/f as e/f for a while,
  /// since a directory moves with what it has at the destination.
  void note_rename(const std::string& from, const std::string& to);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Null if nothing has that path.
  Object* find(const std::string& path) const;
  std::optional<std::string> path_of(const Object& object) const;
  /// All that have had this path, in order.
  const std::vector<const Object*>& occupants(const std::string& path) const;

  /// Counts the calls of update().
  uint64_t revision() const { return revision_; }
  /// Whether the path and the directories above it are as they were at `revision`, and always have been
  /// since.
  bool is_unchanged(std::string_view path, uint64_t revision) const;

 private:
  struct Past {
    std::vector<const Object*> occupants;
    uint64_t changed_at = 0;
  };

  Object& object_for(const std::string& path, const struct stat& status);

  const std::string root_;
  std::map<ino_t, Object> objects_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Past, std::less<>> pasts_;
  uint64_t revision_ = 0;
};

}  // namespace penstock::simulation
