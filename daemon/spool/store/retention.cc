#include "spool/store/retention.h"

#include <algorithm>

#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

bool needs_row(Transaction& tx, Id version, const Retention::Users& users) {
  const std::optional<Node>& node = users.node;
  if (node && (version == node->draft || version == node->sealed || version == node->receipt)) return true;
  return users.first_step && tx.steps.mentions(users.id, version);
}

}  // namespace

bool Retention::is_at_destination(Transaction& tx, const Node& node, const Version& version) {
  if (!version.is_delivered() || node.links == 0 || tx.steps.reads(node.id, version.id)) return false;
  return std::ranges::all_of(tx.names.of(node.id), [](const Name& name) {
    return name.state.is_promised() && !name.state.owes_content();
  });
}

std::optional<Version> Retention::spare_copy_of(Transaction& tx, Id node_id) {
  const std::optional<Node> node = tx.nodes.find(node_id);
  const std::optional<Version> copy =
      node && node->draft == 0 ? tx.versions.find(node->sealed) : std::nullopt;
  return copy && copy->blob != 0 && copy->blob_bytes > 0 && is_at_destination(tx, *node, *copy)
             ? copy
             : std::nullopt;
}

bool Retention::give_up_copy(Transaction& tx, Id node_id) {
  const std::optional<Version> copy = spare_copy_of(tx, node_id);
  if (!copy) return false;
  Versions::set_blob(tx, copy->id, 0);
  release(tx, {copy->blob, copy->blob_bytes, copy->slot});
  return true;
}

bool Retention::keep_if_pinned(Id node) {
  const auto pin = pins_.find(node);
  if (pin == pins_.end()) return false;
  pin->second = true;
  return true;
}

bool Retention::needs_blob(Transaction& tx, const Version& version, const Users& users) {
  const std::optional<Node>& node = users.node;
  if (node && version.id == node->draft) return true;
  if (node && version.id == node->sealed) {
    if (!version.is_delivered() || users.names_owe_content) return true;
    if (node->draft == 0 && keep_if_pinned(node->id)) return true;
  }
  return users.first_step && tx.steps.reads(users.id, version.id);
}

std::optional<Garbage> Retention::trim(Transaction& tx, Id version_id, const Users& users) {
  const std::optional<Version> version = tx.versions.find(version_id);
  if (!version) return std::nullopt;
  if (version->blob != 0 && needs_blob(tx, *version, users)) {
    // `tail -f` must not keep a kept file in the export.
    if (version->is_partial && users.node && version_id == users.node->sealed &&
        is_at_destination(tx, *users.node, *version) && !tx.kept_files.of(users.id).empty()) {
      Versions::mark_away(tx, version_id, blocks_of(tx.away.of(version_id)), kDeliveredFile);
    }
    return std::nullopt;
  }
  if (needs_row(tx, version_id, users)) {
    Versions::set_blob(tx, version_id, 0);
  } else {
    Versions::erase(tx, version_id);
  }
  if (version->blob == 0) return std::nullopt;
  return Garbage{version->blob, version->blob_bytes, version->slot};
}

void Retention::release(Transaction& tx, Garbage blob) {
  if (!blob.slot && tx.versions.has_blob(blob.blob)) return;
  tx.after_commit([this, blob]() REQUIRES(spool_lock) { account_.add_garbage(blob); });
}

}  // namespace penstock::spool
