#include "spool/queue/disposal.h"

#include <algorithm>
#include <vector>

#include "base/log.h"
#include "base/text.h"
#include "spool/names/hidden_names.h"
#include "spool/queue/hidden_directories.h"
#include "spool/queue/residue.h"
#include "spool/store/versions.h"

namespace penstock::spool {

void Disposal::declare_lost(Transaction& tx, Id version_id, const Error& cause) {
  const Id node_id = tx.versions.get(version_id).node;
  const std::string text =
      fmt::format("{} is damaged ({}). Write the file again, or `penstock discard` it.",
                  cause.code == kKeptFileLost ? "the receiver's hidden copy of what had left the spool"
                                              : "its copy in the spool",
                  cause.message);
  Versions::declare_lost(tx, version_id, text);
  log::error("{} is lost: {}",
             printable(shown_path(tx, tree_.any_path_of(tx, node_id).value_or("a removed file"))), text);

  const std::vector<Step> steps = tx.steps.changes_of(node_id);
  const auto upload = std::ranges::find_if(steps, [&](const Step& step) {
    return step.kind == OperationKind::file && step.version == version_id;
  });
  if (tx.nodes.has(node_id))
    Tree::note_missing(tx, node_id, upload != steps.end() ? upload->change_id : version_id);
  if (upload != steps.end() && !upload->in_flight) {
    // `echo a > f; mv f g`, and the upload is lost: drop the rename too. If the destination had an earlier f,
    // that is still to be renamed.
    for (auto step = steps.rbegin(); step != steps.rend() && step->id >= upload->id; ++step) {
      const bool is_about_it = step->version == version_id && step->kind != OperationKind::rename;
      if (!step->has_caller && (upload->first || is_about_it)) withdrawal_.undo(tx, *step);
    }
  }
  for (const Name& name : tx.names.of(node_id)) planner_.schedule(tx, name, tx.nodes.get(node_id));
}

void Disposal::unlist(Transaction& tx, const Name& name) {
  // `mv held f; penstock discard f` keeps the old f.
  if (name.replaces_remote != RemoteOwnership::none) note_kept(tx, tree_.path_of(tx, name));
  if (tx.nodes.get(name.node).links > 1) kernel_.note_stale(tx, name);
  if (name.is_hidden()) drop_reveal(tx, name.id);
  tree_.remove(tx, name);
  kernel_.note_changed(tx, name.node);
}

void Disposal::drop_draft(Transaction& tx, Id node_id) {
  Node node = tx.nodes.get(node_id);
  node.draft = 0;
  const std::optional<Version> sealed = tx.versions.find(node.sealed);
  if (sealed) {
    node.size_bytes = sealed->size_bytes;
    node.attributes.mtime_ns = sealed->mtime_ns;
  }
  Tree::save(tx, node);
  for (const Name& name : tx.names.of(node_id)) {
    if (sealed && (sealed->blob != 0 || name.state.is_promised())) {
      planner_.schedule(tx, name, node);
    } else {
      unlist(tx, name);
    }
  }
  kernel_.note_changed(tx, node_id);
}

}  // namespace penstock::spool
