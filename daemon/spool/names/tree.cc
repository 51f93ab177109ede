#include "spool/names/tree.h"

#include <algorithm>
#include <array>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"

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

}  // namespace

std::optional<Name> Tree::name_of_directory(Id node) {
  if (node == kRoot) return std::nullopt;
  std::vector<Name> names = rows_.names_of(node);
  return names.empty() ? std::nullopt : std::optional(std::move(names[0]));
}

std::optional<Name> Tree::name_at(std::string_view path) {
  std::optional<Name> name = rows_.child(kRoot, pop_component(path));
  while (name && !path.empty()) name = rows_.child(name->node, pop_component(path));
  return name;
}

std::string Tree::path_of(const Name& name) { return join_path(path_of_directory(name.parent), name.text); }

std::string Tree::path_of_directory(Id node) {
  std::string path;
  for (auto name = name_of_directory(node); name; name = name_of_directory(name->parent)) {
    path = join_path(name->text, path);
  }
  return path;
}

std::optional<std::string> Tree::any_path_of(Id node) {
  if (node == kRoot) return "";
  const std::vector<Name> names = rows_.names_of(node);
  return names.empty() ? std::nullopt : std::optional(path_of(names[0]));
}

Result<Node> Tree::directory(Id node) {
  std::optional<Node> found = rows_.find<Node>(node);
  if (!found) return fail(ESTALE, "the directory is gone");
  if (!found->is_directory()) return fail(ENOTDIR, "not a directory");
  return std::move(*found);
}

Result<std::string> Tree::check_name(Id parent, std::string_view text) {
  TRY(directory(parent));
  std::string path = join_path(path_of_directory(parent), text);
  if (text.size() > kMaxNameBytes || path.size() > kMaxPathBytes) {
    return fail(ENAMETOOLONG, "{}: a name may have {} bytes and a path {}. Use a shorter one.",
                printable(path), kMaxNameBytes, kMaxPathBytes);
  }
  if (text.empty() || text == "." || text == ".." || text.find('\0') != std::string_view::npos ||
      text.starts_with(kTemporaryPrefix)) {
    return fail(EINVAL, "{}: this name is reserved. Use another.", printable(path));
  }
  return path;
}

Result<Name> Tree::add(Id parent, std::string_view text, Node& node) {
  if (const Attributes above = TRY(directory(parent)).attributes; (above.mode & S_ISGID) != 0) {
    node.attributes.gid = above.gid;
    if (node.is_directory()) node.attributes.mode |= S_ISGID;
  }
  node.id = ledger_.next_id();
  rows_.insert(node);
  return add_name(parent, text, node.id);
}

Result<Name> Tree::add_name(Id parent, std::string_view text, Id node) {
  const std::string path = TRY(check_name(parent, text));
  if (rows_.child(parent, text)) return fail(EEXIST, "{} exists", printable(path));
  Name name{.id = ledger_.next_id(), .parent = parent, .text = std::string(text), .node = node};
  rows_.insert(name);
  touch_directory(parent);
  return name;
}

void Tree::touch_directory(Id node) {
  auto directory = rows_.get<Node>(node);
  directory.attributes.mtime_ns = directory.ctime_ns = wall_time_ns();
  rows_.update(directory);
}

void Tree::each_below(Id directory, const std::function<void(const Name&)>& visit) {
  constexpr size_t kPage = 64;
  for (Id after = 0;;) {
    const std::vector<Name> page = rows_.children_by_age(directory, after, kPage);
    if (page.empty()) return;
    for (const Name& listed : page) {
      each_below(listed.node, visit);
      if (const std::optional<Name> name = rows_.find<Name>(listed.id)) visit(*name);
    }
    after = page.back().id;
  }
}

bool Tree::is_withheld(std::string_view path) const { return any_component_matches(path, options_.hold); }

bool Tree::looks_temporary(std::string_view path) { return any_component_matches(path, kTemporaryPatterns); }

}  // namespace penstock::spool
