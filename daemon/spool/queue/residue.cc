#include "spool/queue/residue.h"

#include <algorithm>
#include <optional>
#include <set>

namespace penstock::spool {
namespace {

/// No file has a digest of zeros.
const SentContent kKeptDirectory;

std::optional<SentContent> sent_content_of(Transaction& tx, Id version_id) {
  const std::optional<Version> version = tx.versions.find(version_id);
  if (!version || !version->digest) return std::nullopt;
  return SentContent{version->size_bytes, version->mtime_ns, *version->digest};
}

void add_version(Transaction& tx, const std::string& path, Id version, Id as_of) {
  if (const std::optional<SentContent> content = sent_content_of(tx, version))
    tx.residue.add(path, *content, as_of);
}

bool brings_content(const Step& step) {
  return !S_ISDIR(step.attributes.mode) &&
         (step.kind == OperationKind::file || step.kind == OperationKind::symlink ||
          step.kind == OperationKind::link || step.kind == OperationKind::rename);
}

}  // namespace

void note_departure(Transaction& tx, const Node& node, const std::string& path, Id as_of) {
  if (S_ISLNK(node.attributes.mode)) {
    tx.residue.add(path, SentContent::of_link(node.target), as_of);
    return;
  }
  std::set<Id> versions = {node.receipt};
  for (const Step& upload : tx.steps.uploads_of(node.id)) {
    // `echo 2 >> f; mv f g; rm g`: the upload of f may still run, and the receipt goes with the node.
    const auto count = static_cast<ptrdiff_t>(std::min(versions.size(), Precondition::kMostOwn));
    for (auto earlier = std::prev(versions.end(), count); earlier != versions.end(); ++earlier) {
      if (*earlier != upload.version) add_version(tx, upload.path, *earlier, upload.id);
    }
    versions.insert(upload.version);
  }
  versions.insert(node.sealed);
  for (const Id version : versions) add_version(tx, path, version, as_of);
}

void note_retiming(Transaction& tx, Tree& tree, const Version& version) {
  if (!version.is_delivered()) return;
  for (const Name& name : tx.names.of(version.node)) {
    const bool has_old_time = !name.state.owes_attributes();
    if (has_old_time) add_version(tx, tree.path_of(tx, name), version.id, 0);
  }
}

void note_unconfirmed(Transaction& tx, const Step& step) {
  if (!brings_content(step)) return;
  if (!S_ISLNK(step.attributes.mode)) {
    add_version(tx, step.path, step.version, step.id);
    return;
  }
  const std::optional<Node> node = tx.nodes.find(step.node);
  tx.residue.add(step.path, SentContent::of_link(node ? node->target : step.target), step.id);
}

void note_confirmed(Transaction& tx, const Step& step, bool removals_take_effect) {
  const bool removes = step.kind == OperationKind::remove;
  if (brings_content(step) || (removes && removals_take_effect)) {
    tx.residue.drop(step.path, step.id);
  } else if (removes && S_ISDIR(step.attributes.mode)) {
    tx.residue.add(step.path, kKeptDirectory, 0);
  } else if (step.kind == OperationKind::attributes || step.kind == OperationKind::directory) {
    tx.residue.drop(step.path, 0);
  } else if (step.kind == OperationKind::rename) {
    tx.residue.drop(step.path, 0);
    tx.residue.move_below(step.source, step.path, step.id);
  }
}

bool is_kept_directory(Transaction& tx, const std::string& path) {
  return std::ranges::count(tx.residue.at(path, Precondition::kMostOwn), kKeptDirectory) > 0;
}

bool will_be_kept(Transaction& tx, const std::string& path, Id before) {
  if (tx.meta().allow_delete) return false;
  const std::optional<Step> last = tx.steps.find(tx.steps.latest_at(StepEnd::path, path, before));
  return (last && last->kind == OperationKind::remove) || is_kept_directory(tx, path);
}

void note_kept(Transaction& tx, const std::string& path) { tx.residue.drop(path, kLastId); }

std::vector<SentContent> own_contents_at(Transaction& tx, const Step& step) {
  std::vector<SentContent> own = tx.residue.at(step.path, Precondition::kMostOwn - 1);
  const std::optional<Node> node = step.kind == OperationKind::file ? tx.nodes.find(step.node) : std::nullopt;
  if (const auto receipt = node ? sent_content_of(tx, node->receipt) : std::nullopt)
    own.insert(own.begin(), *receipt);
  return own;
}

}  // namespace penstock::spool
