#include "spool/queue/hidden_directories.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/path.h"
#include "spool/names/hidden_names.h"
#include "spool/names/owners.h"
#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

constexpr std::string_view kIncompletePrefix = "incomplete.";

std::string beside(std::string_view path, std::string_view text) { return join_path(parent_of(path), text); }

std::string incomplete_text(const Step& step) {
  return fmt::format("{}{}.{}", kIncompletePrefix, name_of(step.path).substr(0, kMaxNameBytes / 2),
                     step.name);
}

/// Where the hidden directory is once all steps have run. A `reveal` keeps that as its target, since a
/// directory above may have been renamed after it.
std::string last_path_of(Transaction& tx, Tree& tree, const Step& reveal) {
  const std::optional<Name> name = tx.names.find(reveal.name);
  return name ? tree.path_of(tx, *name) : reveal.target;
}

Step reveal_for(Transaction& tx, Tree& tree, const Name& name) {
  const Attributes attributes = tx.nodes.get(name.node).attributes;
  const std::string hidden = tree.path_of(tx, name);
  Step step{.kind = OperationKind::reveal,
            .path = beside(hidden, name.text),
            .source = hidden,
            .target = hidden,
            .attributes = attributes,
            .user = {attributes.uid, attributes.gid},
            .name = name.id,
            .is_also_roots = tx.nodes.get(name.node).is_work_of(0),
            .gate = Gate::closed};
  add_directory_owners(tx, tree, name.parent, StepEnd::path, step);
  return step;
}

/// A rename within the directory that `reveal` lies in.
Step rename_for(const Step& reveal, std::string_view text) {
  Step rename{.kind = OperationKind::rename,
              .path = beside(reveal.source, text),
              .source = reveal.source,
              .attributes = reveal.attributes,
              .user = reveal.user,
              .name = reveal.name,
              .change_id = reveal.change_id,
              .changed_ns = reveal.changed_ns,
              .is_also_roots = reveal.is_also_roots};
  for (DirectoryOwner owner : reveal.directory_owners) {
    if (owner.of_source) continue;
    rename.directory_owners.push_back(owner);
    owner.of_source = true;
    rename.directory_owners.push_back(owner);
  }
  return rename;
}

/// Ascending: the steps after `after` at or below `path`.
std::vector<Id> ids_within(Transaction& tx, const std::string& path, Id after) {
  std::vector<Id> ids;
  std::ranges::set_union(tx.steps.ids_in(PathRange::only(path), after, kLastId),
                         tx.steps.ids_in(PathRange::below(path), after, kLastId), std::back_inserter(ids));
  return ids;
}

void replace_component(std::string& path, std::string_view hidden, std::string_view text) {
  std::string changed;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string_view component = pop_component(rest);
    changed = join_path(changed, component == hidden ? text : component);
  }
  path = std::move(changed);
}

/// Has the directory called `text` from a step that is in the queue already: its detour, or else the `reveal`
/// itself. The later steps on it follow.
void rename_in_place(Transaction& tx, const Step& reveal, const std::string& last_path, std::string_view text,
                     Id node = 0) {
  const std::string_view hidden = name_of(reveal.source);
  std::optional<Step> rename = waiting_detour_of(tx, reveal);
  if (rename) {
    rename->change_id = std::min(rename->change_id, reveal.change_id);
    rename->gate = Gate::none;
  } else {
    rename = rename_for(reveal, text);
    rename->id = reveal.id;
    rename->node = node;
  }
  const std::vector<Id> later = beside(rename->path, hidden) == last_path
                                    ? ids_within(tx, last_path, rename->id)
                                    : tx.steps.ids_containing(hidden, rename->id);

  rename->path = beside(rename->path, text);
  if (rename->path == rename->source) {
    Queue::erase(tx, rename->id);
  } else {
    Queue::rewrite(tx, *rename);
  }
  for (const Id id : later) {
    Step step = tx.steps.get(id);
    // Only a removal that the export ignores can have been sent.
    if (step.in_flight) continue;
    for (std::string* const path : {&step.path, &step.source}) replace_component(*path, hidden, text);
    if (step.kind == OperationKind::reveal) replace_component(step.target, hidden, text);
    Queue::rewrite(tx, std::move(step));
  }
  // Only now, since what waits for it must find those steps under their new paths.
  if (rename->id != reveal.id) Queue::erase(tx, reveal.id);
  tx.residue.move_below(last_path, beside(last_path, text), kLastId);
}

/// Whether removals in the directory stand behind its `reveal`, and nothing there has left yet. In the middle
/// of an `rm -r`, a rename that went behind them would show the directory in part.
bool is_being_emptied(Transaction& tx, const Step& reveal) {
  bool has_removal = false;
  for (const Id id : ids_within(tx, reveal.source, reveal.id)) {
    const Step step = tx.steps.get(id);
    if (step.in_flight || step.maybe_done) return false;
    has_removal |= step.is_waiting_removal();
  }
  return has_removal;
}

}  // namespace

void enqueue_reveal(Transaction& tx, Tree& tree, const Name& name, Id ticket) {
  Step step = reveal_for(tx, tree, name);
  step.change_id = ticket;
  step.ticket = ticket;
  if (const std::optional<Step> first = tx.steps.first_change_of(name.node))
    step.change_id = std::min(step.change_id, first->change_id);
  if (const std::optional<Step> earlier = tx.steps.reveal_of(name.id)) {
    step.change_id = std::min(step.change_id, earlier->change_id);
    step.changed_ns = earlier->changed_ns;
    Queue::erase(tx, earlier->id);
  }
  Queue::append(tx, step);
}

void drop_reveal(Transaction& tx, Id name) {
  if (const std::optional<Step> reveal = tx.steps.reveal_of(name)) Queue::erase(tx, reveal->id);
}

bool is_detour(const Step& step) {
  return step.kind == OperationKind::rename && name_hidden_as(name_of(step.path)) != 0;
}

bool is_revealing_rename(const Step& step) {
  return step.kind == OperationKind::rename && name_hidden_as(name_of(step.source)) != 0 &&
         !is_detour(step) && !name_of(step.path).starts_with(kIncompletePrefix);
}

std::optional<Step> waiting_detour_of(Transaction& tx, const Step& reveal) {
  std::optional<Step> step =
      tx.steps.find(tx.steps.latest_at(StepEnd::path, reveal.source, reveal.id, OperationKind::attributes));
  return step && step->is_barrier() && is_detour(*step) ? step : std::nullopt;
}

void reveal_directory(Transaction& tx, Tree& tree, const Step& reveal) {
  const std::optional<Name> name = tx.names.find(reveal.name);
  const std::string hidden = last_path_of(tx, tree, reveal);
  const std::string text(name_of(reveal.path));
  tx.cancellations.drop_for(reveal.id);
  if (!name || waiting_detour_of(tx, reveal)) {
    rename_in_place(tx, reveal, hidden, text);
  } else if (tx.meta().allow_delete && hidden == reveal.source && is_being_emptied(tx, reveal)) {
    rename_in_place(tx, reveal, hidden, text, name->node);
  } else {
    // Files that were written since may be on their way into it, so this goes behind them.
    Step rename = rename_for(reveal_for(tx, tree, *name), text);
    rename.node = name->node;
    rename.change_id = reveal.change_id;
    rename.changed_ns = reveal.changed_ns;
    Queue::erase(tx, reveal.id);
    Queue::append(tx, rename);
  }
  if (!name) return;
  tree.set_hidden(tx, name->id, false);
  tx.note({hidden, beside(hidden, text), name->id, name->node, true});
}

void abandon_directory(Transaction& tx, const Step& reveal) {
  if (tx.meta().allow_delete) {
    if (const std::optional<Step> detour = waiting_detour_of(tx, reveal)) Queue::open_gate(tx, *detour);
    Queue::erase(tx, reveal.id);
  } else {
    rename_in_place(tx, reveal, reveal.target, incomplete_text(reveal));
  }
}

void divert_to_incomplete(Transaction& tx, Step refused) {
  const std::string taken = std::exchange(refused.path, beside(refused.path, incomplete_text(refused)));
  const std::vector<Id> later = ids_within(tx, taken, refused.id);
  Queue::rewrite(tx, refused);
  for (const Id id : later) {
    Step step = tx.steps.get(id);
    for (std::string* const path : {&step.path, &step.source, &step.target}) {
      const bool is_path = path != &step.target || step.kind == OperationKind::reveal;
      if (is_path && is_within(*path, taken)) path->replace(0, taken.size(), refused.path);
    }
    Queue::rewrite(tx, std::move(step));
  }
}

void enqueue_rename_to_incomplete(Transaction& tx, const Step& discarded) {
  Step rename = rename_for(discarded, incomplete_text(discarded));
  rename.name = 0;
  Queue::append(tx, rename);
}

}  // namespace penstock::spool
