#include "spool/store/retention.h"

#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr Duration kKeepCopy = std::chrono::seconds(10);

bool needs_row(Transaction& tx, Id version, const Retention::Users& users) {
  const std::optional<Node>& node = users.node;
  if (node && (version == node->draft || version == node->sealed || version == node->receipt)) return true;
  return users.first_step && tx.steps.mentions(users.id, version);
}

}  // namespace

void Retention::keep_copy(Transaction& tx, const Version& version) {
  tx.after_commit([this, id = version.id, copy = Copy{version.node, tx.due_in(kKeepCopy)}]()
                      REQUIRES(spool_lock) { copies_[id] = copy; });
}

bool Retention::expire_copies(Transaction& tx, Due until) {
  // At once, since the nodes are derived before the commit.
  std::map<Id, Copy> expired;
  for (const auto& [version, copy] : copies_) {
    if (copy.due <= until) expired.emplace(version, copy);
  }
  if (expired.empty()) return false;
  for (const auto& [version, copy] : expired) {
    copies_.erase(version);
    tx.touch(copy.node);
  }
  tx.after_rollback([this, expired]()
                        REQUIRES(spool_lock) { copies_.insert(expired.begin(), expired.end()); });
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
    if (node->draft == 0 && (copies_.contains(version.id) || keep_if_pinned(node->id))) return true;
  }
  return users.first_step && tx.steps.reads(users.id, version.id);
}

std::optional<Garbage> Retention::trim(Transaction& tx, Id version_id, const Users& users) {
  const std::optional<Version> version = tx.versions.find(version_id);
  if (!version || (version->blob != 0 && needs_blob(tx, *version, users))) return std::nullopt;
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
