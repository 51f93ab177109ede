#include "spool/queue/residue.h"

namespace penstock::spool {
namespace {

std::optional<SentContent> sent_content_of(const std::optional<Version>& version) {
  if (!version || !version->digest) return std::nullopt;
  return SentContent{version->size_bytes, version->mtime_ns, *version->digest};
}

bool brings_content(const Step& step) {
  return !S_ISDIR(step.attributes.mode) &&
         (step.kind == OperationKind::file || step.kind == OperationKind::symlink ||
          step.kind == OperationKind::link || step.kind == OperationKind::rename);
}

}  // namespace

void note_departure(Rows& rows, const Node& node, const std::string& path, Id as_of) {
  if (S_ISLNK(node.attributes.mode)) return rows.add_residue(path, SentContent::of_link(node.target), as_of);
  const std::vector<Step> steps = rows.steps_of(node.id);
  for (const Version& version : rows.versions_of(node.id)) {
    const std::optional<SentContent> content = sent_content_of(version);
    if (!content || version.status == VersionStatus::draft) continue;
    rows.add_residue(path, *content, as_of);
    // `echo 2 >> f; mv f g; rm g`: the upload of f may still run, and the receipt goes with the node.
    for (const Step& step : steps) {
      if (step.kind == OperationKind::file && step.version != version.id)
        rows.add_residue(step.path, *content, step.id);
    }
  }
}

void note_retiming(Rows& rows, Tree& tree, const Version& version) {
  const std::optional<SentContent> content = sent_content_of(version);
  if (!content || version.delivered_ns == 0) return;
  for (const Name& name : rows.names_of(version.node)) {
    const bool has_old_time = !name.needs_attributes;
    if (has_old_time) rows.add_residue(tree.path_of(name), *content, 0);
  }
}

void note_unconfirmed(Rows& rows, const Step& step) {
  if (!brings_content(step)) return;
  std::optional<SentContent> content = sent_content_of(rows.find<Version>(step.version));
  if (S_ISLNK(step.attributes.mode)) {
    const std::optional<Node> node = rows.find<Node>(step.node);
    content = SentContent::of_link(node ? node->target : step.target);
  }
  if (content) rows.add_residue(step.path, *content, step.id);
}

void note_confirmed(Rows& rows, const Step& step, bool removals_take_effect) {
  if (brings_content(step) || (step.kind == OperationKind::remove && removals_take_effect)) {
    rows.drop_residue(step.path, step.id);
  } else if (step.kind == OperationKind::attributes) {
    rows.drop_residue(step.path, 0);
  } else if (step.kind == OperationKind::rename) {
    rows.move_residue_below(step.source, step.path, step.id);
  }
}

std::vector<SentContent> own_contents_at(Rows& rows, const Step& step) {
  std::vector<SentContent> own = rows.residue_at(step.path, Precondition::kMostOwn - 1);
  const std::optional<Node> node =
      step.kind == OperationKind::file ? rows.find<Node>(step.node) : std::nullopt;
  if (const auto receipt = node ? sent_content_of(rows.find<Version>(node->receipt)) : std::nullopt)
    own.insert(own.begin(), *receipt);
  return own;
}

}  // namespace penstock::spool
