#include "export_check.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/path.h"
#include "files.h"
#include "live_log.h"

namespace penstock::simulation {
namespace {

std::string describe(mode_t mode, const Digest& digest) {
  return S_ISDIR(mode) ? fmt::format("{:o}", mode) : fmt::format("{:o} {:.8}", mode, digest.hex());
}

}  // namespace

void ExportCheck::look() {
  const std::string root = cluster_.export_root();
  std::map<std::string, struct stat> tree = list_tree(root);
  if (const auto obstacle = tree.find(std::string(kObstaclePath));
      obstacle != tree.end() && S_ISDIR(obstacle->second.st_mode)) {
    std::erase_if(tree, [](const auto& entry) { return is_within(entry.first, kObstaclePath); });
  }
  tree.erase(std::string(kLivePath));
  hidden_.clear();
  std::erase_if(tree, [this](const auto& entry) {
    if (is_hidden(entry.first)) hidden_.insert(entry.second.st_ino);
    return is_hidden(entry.first);
  });
  std::vector<std::string> news;
  const size_t lines = story_.lines().size();
  std::erase_if(shown_, [&](const auto& entry) {
    const bool is_gone = !tree.contains(entry.first);
    if (is_gone) story_.note("        export: {} is gone", entry.first);
    return is_gone;
  });
  for (const auto& [path, status] : tree) {
    if (is_penstocks(path)) continue;
    Shown& known = shown_[path];
    const Shown found{status, is_same_content(known.status, status)
                                  ? known.digest
                                  : digest_at(join_path(root, path), status.st_mode)};
    const bool is_news = found.digest != known.digest || status.st_mode != known.status.st_mode;
    if (found.digest != known.digest) news.push_back(path);
    known = found;
    if (!is_news) continue;
    story_.note("        export: {} is {}", path, describe(status.st_mode, found.digest));
    admit(path, found);
  }
  if (story_.lines().size() == lines) return;
  ++changes_;
  on_change(news);
}

void ExportCheck::look_closely() {
  for (auto& [path, known] : shown_) known.status.st_ino = 0;
  look();
}

void ExportCheck::look_after_late_task() {
  const std::map<std::string, struct stat> tree = list_tree(cluster_.export_root());
  const auto is_new_directory = [this](const struct stat& status) {
    const auto is_it = [&](const auto& entry) { return entry.second.status.st_ino == status.st_ino; };
    return S_ISDIR(status.st_mode) && std::ranges::none_of(shown_, is_it) && !hidden_.contains(status.st_ino);
  };
  for (const auto& [path, status] : tree) {
    const auto is_final_name_in_it = [&, &directory = path](const auto& entry) {
      return is_within(entry.first, directory) && !is_new_directory(entry.second) &&
             !is_penstocks(entry.first);
    };
    if (!is_new_directory(status) || std::ranges::any_of(tree, is_final_name_in_it)) continue;
    story_.note("        export: {} is made too late, and removed", path);
    std::filesystem::remove_all(join_path(cluster_.export_root(), path));
  }
  look();
}

void ExportCheck::admit(const std::string& path, const Shown& found) {
  const std::vector<const Object*>& occupants = model_.occupants(path);
  Age& least = ages_[path];
  bool was_sealed = false;
  for (size_t occupant = 0; occupant < occupants.size(); ++occupant) {
    const Object& object = *occupants[occupant];
    if (object.type != (found.status.st_mode & S_IFMT)) continue;
    if (object.type == S_IFDIR) return;
    for (size_t version = 0; version < object.versions.size(); ++version) {
      if (object.versions[version].digest != found.digest) continue;
      was_sealed = true;
      if (Age(occupant, version) < least) continue;
      least = {occupant, version};
      ever_shown_.insert(found.digest.hex());
      return;
    }
  }
  if (was_sealed) violation("{} at the destination has gone back to an older version", path);
  violation("{} at the destination shows what no writer has sealed under that name", path);
}

void ExportCheck::expect_as_in_model(const std::string& path, std::string_view why) const {
  const auto entry = model_.entries().find(path);
  const auto found = shown_.find(path);
  const std::string wanted = entry == model_.entries().end()
                                 ? "absent"
                                 : describe(entry->second.mode, entry->second.object->versions.back().digest);
  const std::string actual =
      found == shown_.end() ? "absent" : describe(found->second.status.st_mode, found->second.digest);
  if (actual != wanted)
    violation("{}, but {} at the destination is {} and should be {}", why, path, actual, wanted);
}

}  // namespace penstock::simulation
