#include "spool/queue/remote_ownership.h"

#include <algorithm>

#include "base/path.h"

namespace penstock::spool {
namespace {

bool brings_a_name(const Step& step) { return step.first || step.kind == OperationKind::rename; }

/// The first step after `after` that removes or replaces `path`, or moves a directory above it.
std::optional<Step> next_to_displace(Rows& rows, std::string_view path, Id after) {
  std::optional<Step> next;
  for (std::string_view at = path; !at.empty(); at = parent_of(at)) {
    rows.each_step_at(at, false, [&](const Step& step) {
      const bool displaces =
          at == path ? step.path == at && (brings_a_name(step) || step.replaces != RemoteOwnership::none)
                     : step.source == at && step.kind == OperationKind::rename;
      if (displaces && step.id > after && (!next || step.id < next->id)) next = step;
      return true;
    });
  }
  return next;
}

/// Where `path` goes, if what next_to_displace() found is the move of a directory above it.
std::optional<std::string> moved_by(const std::optional<Step>& step, const std::string& path) {
  if (!step || step->kind != OperationKind::rename || !is_within(parent_of(path), step->source))
    return std::nullopt;
  return step->path + path.substr(step->source.size());
}

void doubt_claim_at(Rows& rows, Tree& tree, std::string path, Id after) {
  std::optional<Step> next = next_to_displace(rows, path, after);
  while (std::optional<std::string> moved = moved_by(next, path)) {
    path = std::move(*moved);
    next = next_to_displace(rows, path, next->id);
  }
  if (next) {
    next->replaces = std::min(next->replaces, RemoteOwnership::doubtful);
    rows.update(*next);
  } else if (std::optional<Name> name = tree.name_at(path)) {
    name->replaces_remote = std::min(name->replaces_remote, RemoteOwnership::doubtful);
    rows.update(*name);
  }
}

/// The steps between `after` and `before` that come from or go to somewhere below `path`.
std::vector<Id> steps_below(Rows& rows, std::string_view path, Id after, Id before) {
  std::vector<Id> ids;
  rows.each_step_at(path, true, [&](const Step& step) {
    if (step.id > after && step.id < before) ids.push_back(step.id);
    return true;
  });
  return ids;
}

/// Follows the directory through later moves, and what is moved out of it.
void void_claims_below(Rows& rows, Tree& tree, Queue& queue, const Step& move) {
  for (std::vector<std::pair<std::string, Id>> places = {{move.path, move.id}}; !places.empty();) {
    const auto [path, after] = std::move(places.back());
    places.pop_back();
    const std::optional<Step> next = next_to_displace(rows, path, after);
    for (const Id id : steps_below(rows, path, after, next ? next->id : std::numeric_limits<Id>::max())) {
      auto step = rows.get<Step>(id);
      if (step.kind == OperationKind::remove) {
        queue.erase(step);
      } else if (is_within(step.path, path)) {
        step.replaces = RemoteOwnership::none;
        rows.update(step);
      } else if (step.kind == OperationKind::rename && S_ISDIR(step.attributes.mode)) {
        places.emplace_back(step.path, step.id);
      }
    }
    if (std::optional<std::string> moved = moved_by(next, path)) {
      places.emplace_back(std::move(*moved), next->id);
    } else if (const std::optional<Name> directory = next ? std::nullopt : tree.name_at(path)) {
      tree.each_below(directory->node, [&](Name name) {
        name.replaces_remote = RemoteOwnership::none;
        rows.update(name);
      });
    }
  }
}

}  // namespace

RemoteOwnership claim_left_by(const Step& step) {
  return std::max(step.replaces,
                  step.first && step.maybe_done ? RemoteOwnership::doubtful : RemoteOwnership::none);
}

void weaken_claims_behind(Rows& rows, Tree& tree, Queue& queue, const Step& step) {
  if (S_ISDIR(step.attributes.mode)) {
    if (step.kind == OperationKind::rename) void_claims_below(rows, tree, queue, step);
  } else if (brings_a_name(step) && step.replaces != RemoteOwnership::sure) {
    doubt_claim_at(rows, tree, step.path, step.id);
  }
}

}  // namespace penstock::spool
