#include "model.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/result.h"
#include "files.h"
#include "support/expect.h"

namespace penstock::simulation {

uint64_t Object::size_bytes() const {
  struct stat status{};
  CHECK(::fstat(pin.get(), &status) == 0);
  return status.st_size;
}

Model::Model(std::string root) : root_(std::move(root)) { testing::must(make_directories(root_, 0755)); }

struct stat Model::status(std::string_view path) const {
  struct stat status{};
  ::lstat(at(path).c_str(), &status);
  return status;
}

Object& Model::object_for(const std::string& path, const struct stat& status) {
  Object& object = objects_[status.st_ino];
  if (object.pin) return object;
  object.type = status.st_mode & S_IFMT;
  object.pin = testing::must(open_path(at(path), O_PATH | O_NOFOLLOW));
  if (object.type != S_IFREG) object.versions.push_back({digest_at(at(path), object.type)});
  return object;
}

void Model::update() {
  ++revision_;
  const std::map<std::string, Entry> before = std::exchange(entries_, {});
  for (const auto& [path, status] : list_tree(root_)) {
    Object& object = object_for(path, status);
    const Entry entry{&object, status.st_mode, object.versions.size(), object.is_whole()};
    entries_[path] = entry;
    const auto old = before.find(path);
    if (old == before.end() || old->second != entry) pasts_[path].changed_at = revision_;
    if (old == before.end() || old->second.object != &object) pasts_[path].occupants.push_back(&object);
  }
  for (const auto& [path, entry] : before) {
    if (!entries_.contains(path)) pasts_[path].changed_at = revision_;
  }
  if (on_update) on_update();
}

void Model::add_version(Object& file) {
  if (const std::optional<std::string> path = path_of(file)) {
    file.versions.push_back({digest_at(at(*path), S_IFREG), status(*path).st_size == 0});
  }
}

void Model::note_rename(const std::string& from, const std::string& to) {
  for (const auto& [path, past] : std::map(pasts_)) {
    if (path == from || !is_within(path, from)) continue;
    std::ranges::copy(past.occupants, std::back_inserter(pasts_[to + path.substr(from.size())].occupants));
  }
}

Object* Model::find(const std::string& path) const {
  const auto found = entries_.find(path);
  return found == entries_.end() ? nullptr : found->second.object;
}

std::optional<std::string> Model::path_of(const Object& object) const {
  for (const auto& [path, entry] : entries_) {
    if (entry.object == &object) return path;
  }
  return std::nullopt;
}

const std::vector<const Object*>& Model::occupants(const std::string& path) const {
  static const std::vector<const Object*> none;
  const auto found = pasts_.find(path);
  return found == pasts_.end() ? none : found->second.occupants;
}

bool Model::is_unchanged(std::string_view path, uint64_t revision) const {
  for (; !path.empty(); path = parent_of(path)) {
    const auto found = pasts_.find(path);
    if (found != pasts_.end() && found->second.changed_at > revision) return false;
  }
  return true;
}

}  // namespace penstock::simulation
