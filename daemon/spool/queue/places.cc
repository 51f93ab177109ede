#include "spool/queue/places.h"

#include <algorithm>
#include <optional>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// Only the first of a line of renames can be on its way, so the file is at one of the first places.
constexpr size_t kMostPlaces = 4;

}  // namespace

std::optional<Step> last_move_to(Transaction& tx, std::string_view path, Id before) {
  std::optional<Step> latest;
  for (; !path.empty(); path = parent_of(path)) {
    std::optional<Step> step = tx.steps.find(tx.steps.latest_at(StepEnd::path, path, before));
    while (step && !(step->kind == OperationKind::rename && S_ISDIR(step->attributes.mode)))
      step = tx.steps.find(tx.steps.latest_at(StepEnd::path, path, step->id));
    if (step && (!latest || step->id > latest->id)) latest = std::move(step);
  }
  return latest;
}

std::vector<std::string> places_of(Transaction& tx, Tree& tree, Id node) {
  std::vector<std::string> places;  // The latest first.
  Id before = kLastId;
  if (const std::optional<Step> first = tx.steps.first_of(node)) {
    places.push_back(first->path);
    if (!first->source.empty()) places.push_back(first->source);
    before = first->id;
  } else if (const std::optional<Name> name = tx.names.twin_of(node, 0)) {
    places.push_back(tree.path_of(tx, *name));
  } else if (std::optional<std::string> path = tree.any_path_of(tx, node)) {
    places.push_back(std::move(*path));
  } else {
    return places;
  }
  while (const std::optional<Step> move = last_move_to(tx, parent_of(places.back()), before)) {
    places.push_back(move->source + places.back().substr(move->path.size()));
    before = move->id;
  }
  std::ranges::reverse(places);
  places.resize(std::min(places.size(), kMostPlaces));
  return places;
}

}  // namespace penstock::spool
