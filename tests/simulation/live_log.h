#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "cluster.h"
#include "mount.h"
#include "spool/api/file_system.h"
#include "story.h"

namespace penstock::simulation {

/// The one name that matches `live`. The model and the other checks leave it out.
constexpr std::string_view kLivePath = "log";

/// A live file that only grows. The destination has a prefix of it, which never shrinks, and gets the rest
/// while it is open or after its writer is killed.
class LiveLog {
 public:
  LiveLog(Story& story, Cluster& cluster, Mount& mount, Insist insist)
      : story_(story), cluster_(cluster), mount_(mount), insist_(std::move(insist)) {}
  ~LiveLog() { drop(); }

  /// Opens it if need be, and leaves it open.
  void append(std::string_view text);
  void close(bool is_killed);
  /// The daemon is going away.
  void drop();
  /// Call it whenever the export may have changed.
  void look();

  bool exists() const { return !content_.empty(); }
  bool is_open() const { return handle_ != nullptr; }
  bool has_arrived() const { return arrived_bytes_ == content_.size(); }

 private:
  Story& story_;
  Cluster& cluster_;
  Mount& mount_;
  const Insist insist_;
  spool::Handle* handle_ = nullptr;
  std::string content_;
  size_t arrived_bytes_ = 0;
  struct stat seen_{};
};

}  // namespace penstock::simulation
