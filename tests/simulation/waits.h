#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "export_check.h"
#include "model.h"
#include "mount.h"
#include "story.h"

namespace penstock::simulation {

/// The `wait` commands that are running while other steps go on: "`wait` is the proof".
class Waits {
 public:
  Waits(Story& story, Mount& mount, const Model& model, const ExportCheck& destination)
      : story_(story), mount_(mount), model_(model), destination_(destination) {}

  /// "" is the whole mount.
  void begin(const std::string& scope);
  /// Ends those that are finished. A wait may fail for any reason, but one that succeeds must be right.
  void poll();
  /// The daemon is going away.
  void drop() { running_.clear(); }

  size_t running() const { return running_.size(); }
  /// Of the wait that ended last; empty if it succeeded.
  const std::string& last_failure() const { return last_failure_; }

 private:
  struct Running {
    size_t number = 0;
    std::string scope;
    uint64_t revision = 0;  ///< Of the model, at its beginning.
    /// The files in scope then, each with the index of its latest version.
    std::vector<std::pair<const Object*, size_t>> closed;
    std::unique_ptr<spool::Wait> wait;
  };

  bool has_ended(Running& running);
  void check_unchanged_paths(const Running& running) const;
  void check_closed_files(const Running& running) const;

  Story& story_;
  Mount& mount_;
  const Model& model_;
  const ExportCheck& destination_;
  std::list<Running> running_;
  size_t count_ = 0;
  std::string last_failure_;
};

}  // namespace penstock::simulation
