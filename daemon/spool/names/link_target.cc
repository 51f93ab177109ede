#include "spool/names/link_target.h"

#include <utility>

#include "base/path.h"

namespace penstock::spool {
namespace {

/// As in Linux.
constexpr int kMostLinks = 40;

/// Makes `rest` relative to `directory`. Returns false if it is absolute and lies outside the mount.
bool enter(const Options& options, Id& directory, std::string& rest) {
  if (!rest.starts_with('/')) return true;
  if (options.mount_path.empty() || !is_within(rest, options.mount_path)) return false;
  rest.erase(0, options.mount_path.size());
  directory = kRoot;
  return true;
}

/// For what the mount does not have, or no longer has.
std::string append_plain(std::string path, std::string_view rest) {
  while (!rest.empty()) {
    const std::string_view text = pop_component(rest);
    if (text == "..") break;
    if (!text.empty() && text != ".") path = join_path(path, text);
  }
  return path;
}

}  // namespace

LinkTarget follow_link(Transaction& tx, Tree& tree, const Options& options, Id directory,
                       std::string_view target) {
  LinkTarget found;
  std::string rest(target);
  if (!enter(options, directory, rest)) return found;
  for (int links = 1; !rest.empty();) {
    std::string_view after = rest;
    const std::string text(pop_component(after));
    rest = std::string(after);
    if (text.empty() || text == ".") continue;
    found.end.reset();
    if (text == "..") {
      if (directory == kRoot) return found;
      directory = tree.parent_of_directory(tx, directory);
      continue;
    }
    std::optional<Name> name = tx.names.child(directory, text);
    if (!name) {
      found.path = append_plain(tree.place_of(tx, directory, text).path, rest);
      return found;
    }
    found.passed.push_back(*name);
    const Node node = tx.nodes.get(name->node);
    if (S_ISLNK(node.attributes.mode)) {
      rest = join_path(node.target, rest);
      if (++links > kMostLinks || !enter(options, directory, rest)) return found;
      continue;
    }
    found.end = std::move(name);
    if (!node.is_directory()) break;
    directory = node.id;
  }
  found.path = found.end ? tree.path_of(tx, *found.end) : tree.place_of_directory(tx, directory).path;
  return found;
}

}  // namespace penstock::spool
