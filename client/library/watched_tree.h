#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "library/put_walk.h"

namespace penstock::client {

/// One name in a watched directory.
struct Watched {
  enum class State {
    waiting,  ///< To be still for long enough, to be closed, or to be tried again.
    done,     ///< It is delivered as it is.
    unusable,
    vanished,  ///< In the latest scan, before it was done. It may have been renamed past the scan.
  };

  Source source;
  std::string link_text;
  /// It comes after the names at or below this target that were there before it. Empty unless it is a
  /// symbolic link, or is or lies in a marker.
  std::string announces;
  bool is_marker = false;

  State state = State::waiting;
  Instant due;
  uint64_t first_scan = 0;    ///< That found its name, or its inode under another, since it was last done.
  uint64_t changed_scan = 0;  ///< That found it as it is.
  uint64_t last_scan = 0;
  int failures = 0;  ///< In a row.
  bool is_open = false;
  bool was_changed = false;         ///< Since the watch first saw its name.
  bool has_given_up_files = false;  ///< For a directory: some have been removed from it.

  /// The name under which this very file has been delivered and then kept, and which it may thus replace.
  std::optional<std::string> sent_as;
  /// Its name at the destination has been found taken up to this part.
  size_t parts_taken = 0;
};

/// What a watch knows of its directory, all of which comes from scans. For one thread.
class WatchedTree {
 public:
  struct Events {
    std::function<void(const std::string& path)> on_directory;  ///< Before it is read.
    std::function<void(const std::string& path, const std::string& message)> on_unusable;
    std::function<void(const std::string& path, const std::string& message)> on_warning;
  };

  WatchedTree(Duration min_age, Events events) : min_age_(min_age), events_(std::move(events)) {}

  void scan(const PutWalk& walk, const CopyItem& root);
  /// What can go now, in one put that sends markers and links last. They are valid until the next scan.
  std::vector<Watched*> take_finished();

  static void note_failure(Watched& name);
  /// It is no longer valid afterwards.
  void note_removal(const Watched& name);

  /// When a scan may find something finished although nothing has happened meanwhile.
  std::optional<Instant> next_due() const;
  /// Of what is not done.
  Progress backlog() const;
  uint64_t failure_count() const;

 private:
  Watched& see(const Source& source);
  void see(const Found& found, const std::string& root_target);
  void warn_of_split_directories() const;
  Duration age_of(const Found& found);
  bool is_closed(Watched& name);
  const Watched* obstacle_to(const Watched& name,
                             const std::map<std::string_view, const Watched*>& unfinished) const;

  const Duration min_age_;
  const Events events_;
  uint64_t scans_ = 0;
  std::map<std::string, Watched> names_;                        ///< By target.
  std::map<std::pair<dev_t, ino_t>, uint64_t> waiting_inodes_;  ///< With their first scans.
  std::map<dev_t, bool> is_local_;
  std::set<std::string, std::less<>> marker_directories_;
};

}  // namespace penstock::client
