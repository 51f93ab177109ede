#include "order_check.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <utility>

#include "base/path.h"

namespace penstock::simulation {
namespace {

bool is_marker(std::string_view path) { return std::ranges::count(markers(), name_of(path)) > 0; }

}  // namespace

/// Whether the file that is owed at `path` may now have to wait for the announcement.
bool OrderCheck::needs_first(const Announcement& announcement, const std::string& directory,
                             const std::string& path, const Owed& owed) const {
  const std::string own_path = join_path(directory, announcement.text);
  const bool is_rewritten = owed.file->versions.size() > owed.versions_then;
  if (is_rewritten && is_marker(path) && is_within(own_path, parent_of(path))) return true;
  // Its content may go by another of its names: a later marker, or one in a directory that is a marker.
  return std::ranges::any_of(model_.entries(), [&](const auto& entry) {
    const std::string& other = entry.first;
    return entry.second.object == owed.file && other != path &&
           (is_marker(other) || is_within(other, own_path));
  });
}

void OrderCheck::note_model() {
  for (Announcement& announcement : announcements_) {
    const std::optional<std::string> directory =
        announcement.directory != nullptr ? model_.path_of(*announcement.directory) : "";
    std::erase_if(announcement.owed, [&](const auto& owed) {
      if (!directory) return true;
      const std::string path = join_path(*directory, owed.first);
      return model_.find(path) != owed.second.file ||
             needs_first(announcement, *directory, path, owed.second);
    });
  }
  const std::vector<Appearance> before = std::exchange(present_, {});
  for (const auto& [path, entry] : model_.entries()) {
    const Appearance& now = present_.emplace_back(entry.object, entry.version_count,
                                                  model_.find(std::string(parent_of(path))), name_of(path));
    if (std::ranges::count(before, now) > 0) continue;
    const bool is_new = std::ranges::count(known_, entry.object) == 0;
    if (is_new) known_.push_back(entry.object);
    announce(path, *entry.object, is_new);
  }
}

void OrderCheck::announce(const std::string& path, const Object& object, bool is_new) {
  const std::string directory(parent_of(path));
  std::optional<std::string> scope;
  if (is_marker(path)) {
    scope = directory;
  } else if (object.type == S_IFDIR && !is_new) {
    scope = path;
  } else if (object.type == S_IFLNK) {
    scope = join_path(directory, std::filesystem::read_symlink(model_.at(path)).filename().string());
  }
  Announcement& announcement = announcements_.emplace_back(
      Announcement{&object, object.versions.size(), model_.find(directory), std::string(name_of(path))});
  for (const auto& [other, entry] : model_.entries()) {
    const Object& file = *entry.object;
    if (!scope || !is_within(other, *scope) || &file == &object || file.type != S_IFREG) continue;
    const bool is_held = file.is_in_doubt && !file.is_open;
    if (file.is_being_put || (file.versions.empty() && !is_held)) continue;
    // `: > f; echo x > f`: an empty version that has not left yet gives way to the draft.
    if (!is_held && file.versions.back().is_empty) continue;
    announcement.owed[other.substr(directory.empty() ? 0 : directory.size() + 1)] = {
        &file, file.versions.size() - (is_held ? 0 : 1), file.versions.size()};
  }
}

void OrderCheck::note_discard(const Object& file) {
  for (Announcement& announcement : announcements_)
    std::erase_if(announcement.owed, [&](const auto& owed) { return owed.second.file == &file; });
}

std::string OrderCheck::missing_for(const Announcement& announcement, std::string_view directory) const {
  for (const auto& [relative, owed] : announcement.owed) {
    const std::string path = join_path(directory, relative);
    const auto shown = destination_.shown().find(path);
    const auto is_shown = [&](const Object::Version& version) {
      return version.is_empty ||
             (shown != destination_.shown().end() && shown->second.digest == version.digest);
    };
    if (std::ranges::none_of(std::span(owed.file->versions).subspan(owed.version), is_shown)) return path;
  }
  return "";
}

void OrderCheck::check(const std::string& path) const {
  const ExportCheck::Shown& found = destination_.shown().at(path);
  std::string missing;
  // Which of them it is cannot always be told, so one that has all its data will do.
  for (const Announcement& announcement : announcements_) {
    const Object& by = *announcement.by;
    const bool may_be_it = announcement.text == name_of(path) && by.type == (found.status.st_mode & S_IFMT) &&
                           announcement.versions > 0 &&
                           by.versions[announcement.versions - 1].digest == found.digest &&
                           std::ranges::count(model_.occupants(path), &by) > 0;
    if (!may_be_it) continue;
    missing = missing_for(announcement, parent_of(path));
    if (!missing.empty()) continue;
    if (!announcement.owed.empty()) {
      story_.meet(by.type == S_IFDIR   ? "a directory follows its data"
                  : by.type == S_IFLNK ? "a link follows its data"
                                       : "a marker follows its data");
    }
    return;
  }
  if (!missing.empty()) violation("{} has appeared at the destination before {}", path, missing);
}

}  // namespace penstock::simulation
