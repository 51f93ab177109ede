#include "spool/names/tree.h"

#include <array>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "base/units.h"
#include "spool/names/hidden_names.h"

namespace penstock::spool {
namespace {

/// These only delay a name, so a wrong guess costs time and nothing else.
constexpr std::array kTemporaryPatterns = {
    ".*.??????",      ".~tmp~",             // rsync
    "tmp.??????????", "tmp_*",   "*.lock",  // mktemp, git
    "*-journal",      "*-wal",   "*-shm",   // sqlite
    ".*.sw?",         "4913",    "*~",      // vim
    "*.tmp",          "*.tmp.*", "*.part", "*.partial",
};

/// Enough for all the directories on the longest path.
constexpr size_t kMostDirectoryBytes = 8 * kMiB;

}  // namespace

Node new_node(Transaction& tx, User user, uint32_t mode) {
  return {.attributes = {mode, user.uid, user.gid, tx.now_ns(), tx.now_ns()}, .ctime_ns = tx.now_ns()};
}

const Tree::KnownDirectory& Tree::known(Transaction& tx, Id node) {
  static const KnownDirectory root;
  if (const auto found = directories_.find(node); found != directories_.end()) return found->second;
  std::vector<Name> unknown;
  Id above = node;
  while (above != kRoot && !directories_.contains(above)) {
    std::optional<Name> name = tx.names.oldest_of(above);
    if (!name) return root;
    above = name->parent;
    unknown.push_back(std::move(*name));
  }
  const KnownDirectory* parent = above == kRoot ? &root : &directories_.at(above);
  for (auto name = unknown.rbegin(); name != unknown.rend(); ++name) {
    KnownDirectory directory{name->id, name->parent, extend(parent->place, *name)};
    if (directory_bytes_ > kMostDirectoryBytes) forget_directories();
    directory_bytes_ += sizeof directory + directory.place.path.size();
    parent = &directories_.emplace(name->node, std::move(directory)).first->second;
  }
  return *parent;
}

void Tree::forget_directories() {
  directories_.clear();
  directory_bytes_ = 0;
}

Place Tree::extend(const Place& directory, std::string_view text) const {
  return {join_path(directory.path, text),
          directory.is_withheld || any_component_matches(text, options_.hold),
          directory.looks_temporary || looks_temporary(text)};
}

Place Tree::extend(const Place& directory, const Name& name) const {
  Place place = extend(directory, name.text);
  if (name.is_hidden()) place.path = join_path(directory.path, name.hidden_as);
  return place;
}

bool Tree::is_marker(std::string_view text) const {
  return name_hidden_as(text) == 0 && any_component_matches(text, options_.markers);
}

bool Tree::is_live(std::string_view text) const { return any_component_matches(text, options_.live); }

bool Tree::is_live(Transaction& tx, Id node) const {
  const std::optional<Name> name = options_.live.empty() ? std::nullopt : tx.names.oldest_of(node);
  return name && is_live(name->text);
}

bool Tree::looks_temporary(std::string_view text) { return any_component_matches(text, kTemporaryPatterns); }

std::optional<Name> Tree::name_of_directory(Transaction& tx, Id node) {
  return tx.names.find(known(tx, node).name);
}

std::optional<Name> Tree::name_at(Transaction& tx, std::string_view path) {
  const auto child = [&](Id parent) {
    const std::string_view text = pop_component(path);
    const Id hidden = name_hidden_as(text);
    std::optional<Name> name = hidden != 0 ? tx.names.find(hidden) : tx.names.child(parent, text);
    return name && name->parent == parent && name->is_hidden() == (hidden != 0) ? name : std::nullopt;
  };
  std::optional<Name> name = child(kRoot);
  while (name && !path.empty()) name = child(name->node);
  return name;
}

Id Tree::node_at(Transaction& tx, std::string_view path) {
  return path.empty() ? kRoot : name_at(tx, path).value_or(Name()).node;
}

Place Tree::place_of(Transaction& tx, Id parent, std::string_view text) {
  return extend(known(tx, parent).place, text);
}

bool Tree::is_withheld(Transaction& tx, const Name& name) {
  return known(tx, name.parent).place.is_withheld || any_component_matches(name.text, options_.hold);
}

std::string Tree::path_of(Transaction& tx, const Name& name) {
  return join_path(known(tx, name.parent).place.path, name.is_hidden() ? name.hidden_as : name.text);
}

std::optional<std::string> Tree::any_path_of(Transaction& tx, Id node) {
  if (node == kRoot) return "";
  const std::optional<Name> name = tx.names.oldest_of(node);
  return name ? std::optional(path_of(tx, *name)) : std::nullopt;
}

Result<Node> Tree::directory(Transaction& tx, Id node) {
  std::optional<Node> found = tx.nodes.find(node);
  if (!found || found->links == 0) return fail(ESTALE, "the directory is gone");
  if (!found->is_directory()) return fail(ENOTDIR, "not a directory");
  return std::move(*found);
}

bool Tree::is_empty(Transaction& tx, Id directory) {
  return tx.names.children_by_age(directory, 0, 1).empty();
}

Result<Place> Tree::check_name(Transaction& tx, Id parent, std::string_view text) {
  TRY(directory(tx, parent));
  Place place = place_of(tx, parent, text);
  if (text.size() > kMaxNameBytes || place.path.size() > kMaxPathBytes) {
    return fail(ENAMETOOLONG, "{}: a name may have {} bytes and a path {}. Use a shorter one.",
                printable(place.path), kMaxNameBytes, kMaxPathBytes);
  }
  if (text.empty() || text == "." || text == ".." || text.find('\0') != std::string_view::npos ||
      is_reserved_name(text)) {
    return fail(EINVAL, "{}: this name is reserved. Use another.", printable(place.path));
  }
  return place;
}

Result<> Tree::check_free(Transaction& tx, Id parent, std::string_view text) {
  const Place place = TRY(check_name(tx, parent, text));
  if (tx.names.child(parent, text)) return fail(EEXIST, "{} exists", printable(place.path));
  return {};
}

void Tree::add_root(Transaction& tx, Node root) {
  root.id = kRoot;
  tx.nodes.insert(root, {});
}

void Tree::inherit_group(Transaction& tx, Id parent, Node& node) {
  const Attributes above = tx.nodes.get(parent).attributes;
  if ((above.mode & S_ISGID) == 0) return;
  node.attributes.gid = above.gid;
  if (node.is_directory()) node.attributes.mode |= S_ISGID;
}

Name Tree::add(Transaction& tx, Id parent, std::string_view text, Node& node) {
  inherit_group(tx, parent, node);
  node.id = tx.next_id();
  tx.nodes.insert(node, {});
  Name name{.id = tx.next_id(), .parent = parent, .text = std::string(text), .node = node.id};
  tx.names.insert(name, {});
  touch_directory(tx, parent, node.is_directory() ? 1 : 0);
  return name;
}

void Tree::add_foreign(Transaction& tx, Id parent, std::string_view text, const Node& node) {
  tx.nodes.insert(node, {});
  Name name{.id = tx.next_id(), .parent = parent, .text = std::string(text), .node = node.id};
  name.state.content_enqueued();
  tx.names.insert(name, {});
  if (!node.is_directory()) return;
  Node directory = tx.nodes.get(parent);
  ++directory.subdirectories;
  --directory.other_subdirectories;
  save(tx, directory);
}

void Tree::set_standing(Transaction& tx, Id name_id, Standing standing) {
  Name name = tx.names.get(name_id);
  if (std::exchange(name.standing, standing) != standing) tx.names.update(name, {});
}

Name Tree::add_link(Transaction& tx, Id parent, std::string_view text, Node& node) {
  if (std::optional<Name> only = node.links == 1 ? tx.names.oldest_of(node.id) : std::nullopt) {
    only->is_hard_link = true;
    tx.names.update(*only, {});
  }
  ++node.links;
  node.ctime_ns = tx.now_ns();
  save(tx, node);
  Name name{
      .id = tx.next_id(), .parent = parent, .text = std::string(text), .node = node.id, .is_hard_link = true};
  tx.names.insert(name, {});
  touch_directory(tx, parent);
  return name;
}

void Tree::move(Transaction& tx, Id name_id, Id parent, std::string_view text) {
  Name name = tx.names.get(name_id);
  const int moved = tx.nodes.get(name.node).is_directory() ? 1 : 0;
  touch_directory(tx, name.parent, -moved);
  touch_directory(tx, parent, moved);

  name.parent = parent;
  name.text = text;
  name.state.renamed(tx.now_ns());
  tx.names.update(name, {});

  Node node = tx.nodes.get(name.node);
  node.ctime_ns = tx.now_ns();
  save(tx, node);
  if (node.is_directory()) note_new_paths(tx);
}

void Tree::set_hidden(Transaction& tx, Id name_id, bool hidden) {
  Name name = tx.names.get(name_id);
  if (name.is_hidden() == hidden) return;
  name.hidden_as = hidden ? hidden_text_for(tx, name_id) : "";
  tx.names.update(name, {});
  note_new_paths(tx);
}

void Tree::note_new_paths(Transaction& tx) {
  forget_directories();
  tx.after_rollback([this] { forget_directories(); });
}

void Tree::remove(Transaction& tx, const Name& name) {
  tx.names.erase(name.id, {});
  Node node = tx.nodes.get(name.node);
  --node.links;
  node.ctime_ns = tx.now_ns();
  save(tx, node);
  touch_directory(tx, name.parent, node.is_directory() ? -1 : 0);
  directories_.erase(name.node);
}

void Tree::restore_times(Transaction& tx, const Node& earlier) {
  Node node = tx.nodes.get(earlier.id);
  node.attributes.mtime_ns = earlier.attributes.mtime_ns;
  node.ctime_ns = earlier.ctime_ns;
  save(tx, node);
}

void Tree::save_state(Transaction& tx, const Name& name) {
  std::optional<Name> stored = tx.names.find(name.id);
  if (!stored) return;
  stored->state = name.state;
  stored->replaces_remote = name.replaces_remote;
  tx.names.update(*stored, {});
}

void Tree::note_missing(Transaction& tx, Id node_id, Id since) {
  Node node = tx.nodes.get(node_id);
  node.missing_since = older_of(node.missing_since, since);
  save(tx, node);
}

void Tree::touch_directory(Transaction& tx, Id node, int more_subdirectories) {
  Node directory = tx.nodes.get(node);
  directory.subdirectories += more_subdirectories;
  directory.attributes.mtime_ns = tx.now_ns();
  directory.ctime_ns = tx.now_ns();
  save(tx, directory);
}

}  // namespace penstock::spool
