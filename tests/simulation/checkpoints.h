#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "chance.h"

namespace penstock::simulation {

class Simulation;

/// No other action touches this directory.
constexpr std::string_view kCheckpointDirectory = "k";

/// A program that always keeps a whole checkpoint. While nothing of it is refused, the destination has one
/// too, and nothing there announces one that is not whole.
class Checkpoints {
 public:
  explicit Checkpoints(Chance& chance);

  /// Writes the next, and removes the oldest.
  void write(Simulation& sim);
  /// Call it whenever the destination has changed, with the names that are new or have a new content.
  void check(Simulation& sim, const std::vector<std::string>& news);

 private:
  enum class Style {
    marked,   ///< mkdir N; write; touch N/_SUCCESS
    renamed,  ///< mkdir new; write; mv new N
    swapped,  ///< mkdir new; write; rm -r N; mv new N, always with the same N
    rotated,  ///< mkdir new; write; rm -r 1; mv 0 1; mv new 0
    shifted,  ///< mkdir new; write; mv 0 1; mv new 0; rm -r 1
    trashed,  ///< As `marked`, but mv N trash; rm -r trash
  };

  bool is_written_in_place() const { return style_ == Style::marked || style_ == Style::trashed; }
  /// Then the only whole one may have to stay hidden while the one whose name it takes is removed.
  bool is_renamed_twice() const { return style_ == Style::rotated || style_ == Style::shifted; }
  bool has_hidden_one(const Simulation& sim) const;
  void fill(Simulation& sim, const std::string& directory);
  bool is_whole(const Simulation& sim, const std::string& directory) const;

  const Style style_;
  const uint64_t kept_;
  std::vector<std::map<std::string, Digest>> shards_;  ///< Of each checkpoint.
  bool has_had_one_ = false;
};

}  // namespace penstock::simulation
