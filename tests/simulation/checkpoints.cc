#include "checkpoints.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "base/path.h"
#include "simulation.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

std::string inside(std::string_view text) { return join_path(kCheckpointDirectory, text); }

/// A call, and a moment in which the daemons may act on it.
void run(Simulation& sim, int plain_result, const std::string& what, const std::function<Result<>()>& call) {
  CHECK(sim.follow(plain_result, what, call));
  if (sim.chance.one_in(3)) sim.cluster.run_for(sim.chance.between(1us, 5ms));
}

void make_directory(Simulation& sim, const std::string& path) {
  run(sim, ::mkdir(sim.model.at(path).c_str(), 0755), "mkdir " + path,
      [&] { return sim.mount.make(path, S_IFDIR | 0755); });
}

void move(Simulation& sim, const std::string& from, const std::string& to) {
  sim.model.note_rename(from, to);
  run(sim, ::rename(sim.model.at(from).c_str(), sim.model.at(to).c_str()), fmt::format("mv {} {}", from, to),
      [&] { return sim.mount.rename(from, to); });
}

/// In any order, as rm does.
void remove_tree(Simulation& sim, const std::string& path) {
  std::vector<std::string> children;
  for (const auto& [other, entry] : sim.model.entries()) {
    if (parent_of(other) == path)
      children.insert(children.begin() + static_cast<ptrdiff_t>(sim.chance.below(children.size() + 1)),
                      other);
  }
  for (const std::string& child : children) remove_tree(sim, child);
  run(sim, std::remove(sim.model.at(path).c_str()), "rm " + path, [&] { return sim.mount.remove(path); });
}

Digest store(Simulation& sim, const std::string& path, uint64_t most_bytes) {
  sim.writers.close(sim.writers.open(
      path, O_WRONLY | O_TRUNC, {0, testing::noise(16 + sim.chance.below(most_bytes), sim.chance.any())}));
  return sim.model.find(path)->versions.back().digest;
}

}  // namespace

Checkpoints::Checkpoints(Chance& chance)
    : style_(static_cast<Style>(chance.below(6))), kept_(1 + chance.below(2)) {}

void Checkpoints::fill(Simulation& sim, const std::string& directory) {
  std::map<std::string, Digest> shards;
  make_directory(sim, directory);
  shards["one"] = store(sim, join_path(directory, "one"), 300 * kKiB);
  make_directory(sim, join_path(directory, "rank"));
  shards["rank/two"] = store(sim, join_path(directory, "rank/two"), 4 * kKiB);
  shards_.push_back(std::move(shards));
  if (is_written_in_place()) store(sim, join_path(directory, "_SUCCESS"), 1);
}

void Checkpoints::write(Simulation& sim) {
  if (shards_.empty()) make_directory(sim, std::string(kCheckpointDirectory));
  const size_t number = shards_.size();
  const bool is_numbered = is_written_in_place() || style_ == Style::renamed;
  const std::string text = std::to_string(is_numbered ? number : 0);
  fill(sim, inside(is_written_in_place() ? text : "new"));
  if (style_ == Style::swapped && number > 0) remove_tree(sim, inside("0"));
  if (style_ == Style::rotated && number > 1) remove_tree(sim, inside("1"));
  if (is_renamed_twice() && number > 0) move(sim, inside("0"), inside("1"));
  if (!is_written_in_place()) move(sim, inside("new"), inside(text));
  if (style_ == Style::shifted && number > 0) remove_tree(sim, inside("1"));
  if (!is_numbered) return;

  const std::string link = inside(".latest.Ab12Cd");
  run(sim, ::symlink(text.c_str(), sim.model.at(link).c_str()), fmt::format("ln -s {} {}", text, link),
      [&] { return sim.mount.make(link, S_IFLNK | 0777, text); });
  move(sim, link, inside("latest"));
  if (number < kept_) return;
  const std::string oldest = inside(std::to_string(number - kept_));
  if (style_ == Style::trashed) move(sim, oldest, inside("trash"));
  remove_tree(sim, style_ == Style::trashed ? inside("trash") : oldest);
}

bool Checkpoints::is_whole(const Simulation& sim, const std::string& directory) const {
  const auto& shown = sim.destination.shown();
  const auto is_there = [&](const auto& shard) {
    const auto found = shown.find(join_path(directory, shard.first));
    return found != shown.end() && found->second.digest == shard.second;
  };
  return std::ranges::any_of(shards_,
                             [&](const auto& shards) { return std::ranges::all_of(shards, is_there); });
}

bool Checkpoints::has_hidden_one(const Simulation& sim) const {
  const std::string root = sim.cluster.export_root();
  const auto tree = list_tree(root);
  return std::ranges::any_of(tree, [&](const auto& entry) {
    const auto is_there = [&](const auto& shard) {
      const std::string path = join_path(entry.first, shard.first);
      return tree.contains(path) && digest_at(join_path(root, path), S_IFREG) == shard.second;
    };
    return is_hidden(entry.first) && std::ranges::any_of(shards_, [&](const auto& shards) {
             return std::ranges::all_of(shards, is_there);
           });
  });
}

void Checkpoints::check(Simulation& sim, const std::vector<std::string>& news) {
  if (sim.story.met().contains(fmt::format("a change in {} is refused", kCheckpointDirectory))) return;
  const auto& shown = sim.destination.shown();
  for (const std::string& path : news) {
    std::string announced;
    if (name_of(path) == "_SUCCESS") announced = parent_of(path);
    if (!is_written_in_place() && parent_of(path) == kCheckpointDirectory &&
        std::isdigit(name_of(path)[0]) != 0)
      announced = path;
    if (announced.empty()) continue;
    if (!is_whole(sim, announced))
      violation("{} has appeared at the destination, and its checkpoint is not whole", path);
    if (sim.model.find(announced) == nullptr) sim.story.meet("a removed checkpoint is finished");
  }
  if (shown.contains(inside("latest"))) {
    const std::string target =
        std::filesystem::read_symlink(join_path(sim.cluster.export_root(), inside("latest")));
    if (!is_whole(sim, inside(target))) violation("latest points to {}, which is not whole", target);
  }
  const bool has_one = std::ranges::any_of(shown, [&](const auto& entry) {
    return parent_of(entry.first) == kCheckpointDirectory && is_whole(sim, entry.first);
  });
  if (has_had_one_ && !has_one && !(is_renamed_twice() && has_hidden_one(sim)))
    violation("the destination has no whole checkpoint left");
  has_had_one_ |= has_one;
}

}  // namespace penstock::simulation
