#include "choices.h"

#include <array>
#include <vector>

#include "base/path.h"
#include "checkpoints.h"

namespace penstock::simulation {

std::string any_name(Simulation& sim) {
  constexpr std::array kNames = {"a", "b", "c", "e~", "f"};
  return sim.chance.among(kNames);
}

std::string any_path(Simulation& sim) {
  std::string path = any_name(sim);
  while (S_ISDIR(sim.model.status(path).st_mode) && path.size() < 6 && !sim.chance.one_in(3)) {
    path = join_path(path, any_name(sim));
  }
  return path;
}

std::optional<std::string> existing_path(Simulation& sim, const std::function<bool(const Object&)>& suits) {
  std::vector<std::string> paths;
  for (const auto& [path, entry] : sim.model.entries()) {
    if (is_within(path, kCheckpointDirectory)) continue;
    if (!entry.object->is_being_put && (!suits || suits(*entry.object))) paths.push_back(path);
  }
  if (paths.empty()) return std::nullopt;
  return sim.chance.among(paths);
}

Writer* any_writer(Simulation& sim) {
  if (sim.writers.all().empty()) return nullptr;
  return &sim.chance.among(sim.writers.all());
}

bool is_writable(const Simulation& sim, const std::string& path) {
  const Object* const file = sim.model.find(path);
  if (file == nullptr) return true;
  return is_regular(*file) && !file->is_open && !file->is_being_put && sim.model.status(path).st_nlink == 1;
}

}  // namespace penstock::simulation
