#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "cluster.h"
#include "model.h"
#include "story.h"

namespace penstock::simulation {

/// A fault may put a foreign directory at this path of the export. The mount never has a directory there.
constexpr std::string_view kObstaclePath = "f";

/// Watches the final names in the export: "whole or absent".
class ExportCheck {
 public:
  struct Shown {
    struct stat status{};
    Digest digest;
  };

  ExportCheck(Story& story, Cluster& cluster, const Model& model)
      : story_(story), cluster_(cluster), model_(model) {}

  /// Call it whenever the export may have changed. Each name must show a version that was sealed, of a file
  /// that has had this name, and nothing older than what the name has shown before.
  void look();
  /// The same, but it reads every file again.
  void look_closely();
  /// Call it in place of look() after a task of a receiver that was left behind. Such a receiver may make an
  /// empty directory again, as docs/internals/details.md says; this removes it, as a person would.
  void look_after_late_task();

  /// Hears of each look that finds a change, with the names that are new or have a new content.
  std::function<void(const std::vector<std::string>&)> on_change;

  /// At the last look.
  const std::map<std::string, Shown>& shown() const { return shown_; }
  bool has_ever_shown(const Digest& digest) const { return ever_shown_.contains(digest.hex()); }
  /// Grows with each look that finds a change.
  uint64_t changes() const { return changes_; }

  /// Fails unless `path` is at the destination as it is in the model, or absent from both.
  void expect_as_in_model(const std::string& path, std::string_view why) const;

 private:
  /// An index into Model::occupants(), and one into that object's versions.
  using Age = std::pair<size_t, size_t>;

  void admit(const std::string& path, const Shown& found);

  Story& story_;
  Cluster& cluster_;
  const Model& model_;
  std::map<std::string, Shown> shown_;
  std::set<ino_t> hidden_;  ///< What lay in directories that have yet to get their name.
  std::map<std::string, Age> ages_;
  std::set<std::string> ever_shown_;
  uint64_t changes_ = 0;
};

}  // namespace penstock::simulation
