#include "spool/claims.h"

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
      const bool displaces = at == path
                                 ? step.path == at && (brings_a_name(step) || step.replaces != Claim::none)
                                 : step.source == at && step.kind == OperationKind::rename;
      if (displaces && step.id > after && (!next || step.id < next->id)) next = step;
      return true;
    });
  }
  return next;
}

std::optional<Name> name_at(Rows& rows, std::string_view path) {
  if (parent_of(path).empty()) return rows.child(kRoot, path);
  const std::optional<Name> parent = name_at(rows, parent_of(path));
  return parent ? rows.child(parent->node, name_of(path)) : std::nullopt;
}

}  // namespace

Claim claim_left_by(const Step& step) {
  return std::max(step.replaces, step.first && step.maybe_done ? Claim::doubtful : Claim::none);
}

void doubt_claim_behind(Rows& rows, const Step& step) {
  if (!brings_a_name(step) || step.replaces == Claim::sure || S_ISDIR(step.attributes.mode)) return;
  std::string path = step.path;
  std::optional<Step> next = next_to_displace(rows, path, step.id);
  while (next && next->kind == OperationKind::rename && is_within(parent_of(path), next->source)) {
    path.replace(0, next->source.size(), next->path);
    next = next_to_displace(rows, path, next->id);
  }
  if (next) {
    next->replaces = std::min(next->replaces, Claim::doubtful);
    rows.update(*next);
  } else if (std::optional<Name> name = name_at(rows, path)) {
    name->shadows = std::min(name->shadows, Claim::doubtful);
    rows.update(*name);
  }
}

}  // namespace penstock::spool
