#include "spool/queue/remote_ownership.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/path.h"
#include "spool/names/tree.h"
#include "spool/names/tree_walk.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

/// The first step after `after` that removes or replaces `path`, or moves a directory above it.
std::optional<Step> next_to_displace(Transaction& tx, std::string_view path, Id after) {
  std::optional<Step> next = tx.steps.next_to_replace(path, after);
  for (std::string_view above = parent_of(path); !above.empty(); above = parent_of(above)) {
    std::optional<Step> move = tx.steps.next_to_move(above, after);
    if (move && (!next || move->id < next->id)) next = std::move(move);
  }
  return next;
}

/// Where `path` goes, if what next_to_displace() found is the move of a directory above it.
std::optional<std::string> moved_by(const std::optional<Step>& step, const std::string& path) {
  if (!step || step->kind != OperationKind::rename || !is_within(parent_of(path), step->source))
    return std::nullopt;
  return step->path + path.substr(step->source.size());
}

void limit_ownership_at(Transaction& tx, std::string path, Id after, RemoteOwnership most) {
  std::optional<Step> next = next_to_displace(tx, path, after);
  while (std::optional<std::string> moved = moved_by(next, path)) {
    path = std::move(*moved);
    next = next_to_displace(tx, path, next->id);
  }
  if (next && next->kind == OperationKind::remove && most == RemoteOwnership::none) {
    Queue::erase(tx, next->id);
  } else if (next) {
    Queue::set_replaces(tx, *next, std::min(next->replaces, most));
  } else if (std::optional<Name> name = Tree::name_at(tx, path)) {
    name->replaces_remote = std::min(name->replaces_remote, most);
    Tree::save_state(tx, *name);
  }
}

/// Follows the directory through later moves, and what is moved out of it.
void void_ownership_below(Transaction& tx, const Step& move) {
  for (std::vector<std::pair<std::string, Id>> places = {{move.path, move.id}}; !places.empty();) {
    const auto [path, after] = std::move(places.back());
    places.pop_back();
    const std::optional<Step> next = next_to_displace(tx, path, after);
    for (const Id id : tx.steps.ids_in(PathRange::below(path), after, next ? next->id : kLastId)) {
      const Step step = tx.steps.get(id);
      if (step.kind == OperationKind::remove) {
        Queue::erase(tx, id);
      } else if (is_within(step.path, path)) {
        Queue::set_replaces(tx, step, RemoteOwnership::none);
      } else if (step.kind == OperationKind::rename && S_ISDIR(step.attributes.mode)) {
        places.emplace_back(step.path, step.id);
      }
    }
    if (std::optional<std::string> moved = moved_by(next, path)) {
      places.emplace_back(std::move(*moved), next->id);
    } else if (const std::optional<Name> directory = next ? std::nullopt : Tree::name_at(tx, path)) {
      for (TreeWalk walk(directory->node); std::optional<Name> name = walk.next(tx);) {
        name->replaces_remote = RemoteOwnership::none;
        Tree::save_state(tx, *name);
      }
    }
  }
}

}  // namespace

RemoteOwnership ownership_left_by(const Step& step) {
  return std::max(step.replaces,
                  step.first && step.maybe_done ? RemoteOwnership::doubtful : RemoteOwnership::none);
}

void weaken_ownership_behind(Transaction& tx, const Step& step) {
  const bool renames = step.kind == OperationKind::rename;
  if (S_ISDIR(step.attributes.mode)) {
    if (renames) void_ownership_below(tx, step);
  } else if ((step.first || renames) && step.replaces != RemoteOwnership::sure) {
    limit_ownership_at(tx, step.path, step.id, RemoteOwnership::doubtful);
  }
}

void revoke_ownership_behind(Transaction& tx, const Step& step) {
  if (step.first) limit_ownership_at(tx, step.path, step.id, ownership_left_by(step));
}

}  // namespace penstock::spool
