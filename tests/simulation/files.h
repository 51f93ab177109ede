#pragma once

// The real directories that a run works in.

#include <sys/stat.h>

#include <map>
#include <string>
#include <string_view>

#include "base/digest.h"

namespace penstock::simulation {

/// A new directory, removed with all it holds. It is in memory if there is room, where syncs cost nothing.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

/// All that is below `root`, by relative path.
std::map<std::string, struct stat> list_tree(const std::string& root);

/// Of a regular file's bytes or a symbolic link's target; for a directory, of nothing.
Digest digest_at(const std::string& path, mode_t mode);

/// The receiver gives each file a simulated time, so a later write shows however soon it comes.
bool is_same_content(const struct stat& one, const struct stat& other);

/// Copies a directory, and keeps the holes of its files.
void copy_tree(const std::string& from, const std::string& to);

/// Whether it may have the only copy of some blocks.
bool is_kept(std::string_view path);
/// Whether the receiver made this name for itself: a temporary or a guard.
bool is_penstocks(std::string_view path);
/// Whether it is, or lies in, a renamed directory that has yet to get its name.
bool is_hidden(std::string_view path);

}  // namespace penstock::simulation
