#include "spool/admin/scope.h"

#include <algorithm>
#include <tuple>

#include "base/path.h"
#include "spool/names/hidden_names.h"

namespace penstock::spool {

Scope::Scope(Transaction& tx, Tree& tree, const OpenFiles& open_files, const Rights& rights, const Name& name,
             bool await_close)
    : tree_(tree),
      open_files_(open_files),
      rights_(rights),
      name_(name.id),
      node_(name.node),
      path_(name.id == 0 ? "" : tree.path_of(tx, name)),
      shown_path_(spool::shown_path(tx, path_)),
      first_path_(path_),
      ticket_(tx.next_id()),
      awaits_close_(await_close && open_files.has_writer(name.node)) {
  const Node node = tx.nodes.get(node_);
  is_directory_ = node.is_directory();
  // Whoever names a directory depends on all that is in it. The root is everybody's.
  has_every_owner_ = rights.owns(node.attributes) || (name.id != 0 && is_directory_);
}

Scope::Scope(const Scope& origin, const Relocation& relocation)
    : tree_(origin.tree_),
      open_files_(origin.open_files_),
      rights_(origin.rights_),
      origin_(&origin),
      name_(relocation.name),
      node_(relocation.node),
      path_(relocation.to),
      first_path_(relocation.from),
      ticket_(origin.ticket_),
      is_directory_(relocation.is_directory),
      has_every_owner_(origin.has_every_owner_) {}

std::optional<Scope> Scope::note(const Relocation& relocation) {
  if (relocation.is_directory && !is_removed_ && is_within(path_, relocation.from)) {
    path_ = relocation.to + path_.substr(relocation.from.size());
    has_moved_ = true;
    return std::nullopt;
  }
  // A file is followed by its name, unless that has gone and left its change to another link.
  const bool was_inside = is_directory_
                              ? is_within(relocation.from, path_) && !is_within(relocation.to, path_)
                              : relocation.node == node_ && relocation.name != name_;
  const bool is_owed =
      relocation.is_directory || (relocation.oldest_change != 0 && relocation.oldest_change <= ticket_);
  if (!was_inside || !is_owed) return std::nullopt;
  return Scope(*this, relocation);
}

std::vector<std::string> Scope::paths() const {
  if (path_ == first_path_) return {path_};
  return {path_, first_path_};
}

bool Scope::follow(Transaction& tx) {
  if (name_ == 0) return false;
  const std::tuple before(path_, ticket_, is_removed_);
  std::optional<Name> name = tx.names.find(name_);
  // `mv new f` during `penstock wait f`: what has been moved over it takes its place.
  if (!name) {
    if (Result<Name> successor = rights_.resolve(tx, spool::shown_path(tx, path_), true))
      name = std::move(*successor);
  }
  is_removed_ = !name;
  if (name && name->id != name_) {
    name_ = name->id;
    node_ = name->node;
    awaits_close_ = was_named();
    renew(tx);
  }
  if (name) path_ = tree_.path_of(tx, *name);
  shown_path_ = spool::shown_path(tx, path_);
  if (awaits_close_ && !open_files_.has_writer(node_)) {
    awaits_close_ = false;
    renew(tx);
  }
  const bool has_changed = has_moved_ || before != std::tie(path_, ticket_, is_removed_);
  has_moved_ = false;
  return has_changed;
}

Id Scope::awaited_file(Transaction& tx) const {
  if (awaits_close_) return node_;
  for (const auto& [node, file] : open_files_.all()) {
    if (file->closed_at == 0 || file->closed_at > ticket_) continue;
    if (std::ranges::any_of(tx.names.of(node), [&](const Name& name) { return contains(tx, name); }))
      return node;
  }
  return 0;
}

bool Scope::contains(Transaction& tx, const Name& name) const {
  if (name_ != 0 && name_ != name.id &&
      !(is_directory_ && is_within(parent_of(tree_.path_of(tx, name)), path_)))
    return false;
  return has_every_owner_ || rights_.may_have_written(tx.nodes.get(name.node).attributes);
}

bool Scope::awaits(const Step& step) const {
  if (step.only_reads()) return false;
  const bool renames = step.kind == OperationKind::rename || step.kind == OperationKind::reveal;
  // A later rename of the scope itself counts: the steps before it are known only under the old path.
  if (renames && is_within(path_, step.kind == OperationKind::reveal ? step.source : step.path)) return true;
  if (step.change_id > ticket_) return false;
  // Anybody's rename of a directory may bring the caller's files in.
  const bool concerns_caller = has_every_owner_ || (renames && S_ISDIR(step.attributes.mode)) ||
                               rights_.owns(step) || rights_.may_have_written(step.attributes);
  for (const std::string* const own : {&path_, &first_path_}) {
    for (const std::string* const end : {&step.path, &step.source}) {
      if (end->empty()) continue;
      const bool is_inside = is_directory_ ? is_within(*end, *own) : *end == *own;
      if (is_inside ? concerns_caller : is_within(*own, *end) && step.kind != OperationKind::attributes)
        return true;
    }
  }
  return false;
}

const Scope* scope_containing(Transaction& tx, const Scopes& scopes, const Name& name) {
  const auto found =
      std::ranges::find_if(scopes, [&](const Scope& scope) { return scope.contains(tx, name); });
  return found == scopes.end() ? nullptr : &*found;
}

}  // namespace penstock::spool
