#include "spool/order/barrier_scope.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "base/path.h"
#include "spool/names/link_target.h"
#include "spool/queue/conflicts.h"

namespace penstock::spool {
namespace {

/// `range` is seen from a link in `now`. Where the same way leads from `then`, unless that is no different.
std::optional<PathRange> seen_from(const PathRange& range, std::string_view now, std::string_view then) {
  for (; !now.empty() && !then.empty() && now != then; now = parent_of(now), then = parent_of(then)) {
    if (range.low == now || !is_within(range.low, now)) continue;
    return PathRange{std::string(then) + range.low.substr(now.size()),
                     std::string(then) + range.high.substr(now.size())};
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> paths_of_parent(Transaction& tx, const Step& step) {
  std::vector<std::string> paths{std::string(parent_of(step.path))};
  for (Id after = step.id; !paths.back().empty() && is_in_motion(tx, paths.back());) {
    std::optional<Step> next;
    for (std::string_view above = paths.back(); !above.empty(); above = parent_of(above)) {
      std::optional<Step> rename = tx.steps.next_to_move(above, after);
      if (rename && (!next || rename->id < next->id)) next = std::move(rename);
    }
    if (!next) break;
    paths.push_back(next->path + paths.back().substr(next->source.size()));
    after = next->id;
  }
  return paths;
}

BarrierScope::BarrierScope(Transaction& tx, Tree& tree, const Options& options, Step barrier)
    : barrier_(std::move(barrier)) {
  const std::optional<Name> name = tx.names.find(barrier_.name);
  if (barrier_.kind == OperationKind::reveal) {
    for (const std::string& path : {barrier_.source, name ? tree.path_of(tx, *name) : barrier_.target}) {
      if (std::ranges::count(ranges_, path, &PathRange::low) > 0) continue;
      ranges_.push_back(PathRange::only(path));
      add_directory(path);
    }
  } else if (S_ISLNK(barrier_.attributes.mode)) {
    add_link_target(tx, tree, options, name);
    if (name) add_former_ranges(tx, tree.place_of_directory(tx, name->parent).path);
  }
  announced_ranges_ = ranges_.size();
  if (!tree.is_marker(name_of(barrier_.path))) return;

  // Steps keep the paths that they were queued with, so after `mv d e` it looks in both.
  add_directory(parent_of(barrier_.path));
  if (name && name->text == name_of(barrier_.path)) {
    for (const std::string& path : paths_of_parent(tx, barrier_)) add_directory(path);
    add_directory(tree.place_of_directory(tx, name->parent).path);
  }
  if (announced_ranges_ == 0) announced_ranges_ = ranges_.size();
}

void BarrierScope::add_directory(std::string_view path) {
  PathRange range = PathRange::below(path);
  if (std::ranges::count(ranges_, range.low, &PathRange::low) == 0) ranges_.push_back(std::move(range));
}

/// Directories above the link have been renamed since it was queued, and its target with them.
void BarrierScope::add_former_ranges(Transaction& tx, std::string_view now) {
  const std::vector<PathRange> present = ranges_;
  for (const std::string& then : paths_of_parent(tx, barrier_)) {
    for (const PathRange& range : present) {
      if (std::optional<PathRange> former = seen_from(range, now, then))
        ranges_.push_back(std::move(*former));
    }
  }
}

void BarrierScope::add_link_target(Transaction& tx, Tree& tree, const Options& options,
                                   const std::optional<Name>& name) {
  const std::optional<Node> node = tx.nodes.find(barrier_.node);
  const Id directory = name ? name->parent : Tree::node_at(tx, parent_of(barrier_.path));
  const std::string& text = node ? node->target : barrier_.target;
  if (text.empty()) return;
  if (directory == 0) {  // It is being finished with its directory, so what is beside it will do.
    add_directory(parent_of(barrier_.path));
    return;
  }
  const std::string own_directory = tree.place_of_directory(tx, directory).path;
  const LinkTarget target = follow_link(tx, tree, options, directory, text);
  for (const Name& passed : target.passed) {
    const std::string path = tree.path_of(tx, passed);
    if (is_within(own_directory, path)) continue;
    ranges_.push_back(PathRange::only(path));
    if (passed.is_hidden())
      ranges_.push_back(PathRange::only(tree.place_of(tx, passed.parent, passed.text).path));
  }
  if (!target.path) return;
  if (!target.end && !is_within(own_directory, *target.path))
    ranges_.push_back(PathRange::only(*target.path));
  add_directory(*target.path);
  if (target.end && target.end->id < ticket()) first_version_of_ = target.end->node;
}

bool BarrierScope::depends_on(uint32_t owner) const {
  return barrier_.kind == OperationKind::reveal || barrier_.attributes.uid == 0 ||
         barrier_.attributes.uid == owner;
}

bool BarrierScope::awaits(const Step& step) const {
  const bool is_same = step.path == barrier_.path || (step.node != 0 && step.node == barrier_.node);
  if (is_same && step.id >= barrier_.id) return false;
  // These wait for all that is in the directory, the barrier included.
  if (step.kind == OperationKind::attributes && S_ISDIR(step.attributes.mode)) return false;
  // `echo 1 > a.done; touch b.done; echo 2 > a.done`: the new a.done waits for b.done.
  const bool is_later = step.is_barrier() && !S_ISDIR(step.attributes.mode) && step.ticket > ticket();
  return !is_later || !is_within(barrier_.path, parent_of(step.path));
}

bool BarrierScope::any_step(Transaction& tx, const std::function<bool(const Step&)>& visit) const {
  constexpr size_t kPage = 8;
  if (const std::optional<Step> first =
          first_version_of_ != 0 ? tx.steps.first_change_of(first_version_of_) : std::nullopt;
      first && first->first && first->kind == OperationKind::file && !first->is_barrier() && visit(*first)) {
    return true;
  }
  for (const PathRange& range : ranges_) {
    ChangeKey before{ticket(), kLastId};
    for (size_t count = kPage; count == kPage;) {
      const std::vector<Step> page = tx.steps.changes_in(range, before, kPage);
      if (std::ranges::any_of(page, [&](const Step& step) { return awaits(step) && visit(step); }))
        return true;
      count = page.size();
      if (count > 0) before = {page.back().change_id, page.back().id};
    }
  }
  return false;
}

std::optional<Cancellation> BarrierScope::cancellation(Transaction& tx) const {
  std::optional<Cancellation> latest;
  for (const PathRange& range : std::span(ranges_).first(announced_ranges_)) {
    std::optional<Cancellation> found = tx.cancellations.latest_across(ticket(), range);
    if (found && (!latest || found->id > latest->id)) latest = std::move(found);
  }
  return latest;
}

}  // namespace penstock::spool
