#include "spool/queue/route.h"

#include "base/path.h"
#include "spool/queue/places.h"

namespace penstock::spool {
namespace {

/// Whether a step between `after` and `before` removes `path` or moves it away.
bool departs(Transaction& tx, std::string_view path, Id after, Id before) {
  for (const auto& [end, kind] :
       {std::pair(StepEnd::path, OperationKind::remove), std::pair(StepEnd::source, OperationKind::rename)}) {
    for (Id id = tx.steps.latest_at(end, path, before); id > after; id = tx.steps.latest_at(end, path, id)) {
      if (tx.steps.get(id).kind == kind) return true;
    }
  }
  return false;
}

}  // namespace

Route::Route(Transaction& tx, std::string path) : has_steps_(tx.steps.previous(kLastId).has_value()) {
  for (Id before = kLastId;;) {
    const std::optional<Step> move = has_steps_ ? last_move_to(tx, path, before) : std::nullopt;
    const Id after = move ? move->id : 0;
    stages_.push_back({path, after, before});
    for (std::string_view above = path; has_steps_ && leads_anywhere_ && !above.empty();
         above = parent_of(above))
      leads_anywhere_ = !departs(tx, above, after, before);
    if (!move || !leads_anywhere_) return;
    is_moving_ |= move->in_flight;
    path = move->source + path.substr(move->path.size());
    before = move->id;
  }
}

std::vector<std::string> Route::paths() const {
  std::vector<std::string> paths;
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) paths.push_back(stage->path);
  return paths;
}

bool Route::loses(Transaction& tx, std::string_view text) const {
  return has_steps_ && std::ranges::any_of(stages_, [&](const Stage& stage) {
           return departs(tx, join_path(stage.path, text), stage.after, stage.before);
         });
}

}  // namespace penstock::spool
