#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/result.h"
#include "spool/api/options.h"
#include "spool/ledger/transaction.h"

namespace penstock::spool {

/// A path at the destination, and what it says about when it may be published.
struct Place {
  std::string path;
  bool is_withheld = false;      ///< A component matches the mount's `hold` patterns.
  bool looks_temporary = false;  ///< A component is of a kind that tools rename or remove soon.
};

/// The tree of names, and the one writer of names and nodes.
class Tree {
 public:
  explicit Tree(const Options& options) : options_(options) {}

  /// The one name of a directory other than the root.
  std::optional<Name> name_of_directory(Transaction& tx, Id node);
  /// 0 for the root.
  Id parent_of_directory(Transaction& tx, Id node) { return known(tx, node).parent; }
  /// Whoever owns it. None for the root.
  static std::optional<Name> name_at(Transaction& tx, std::string_view path);
  /// 0 if there is none.
  static Id node_at(Transaction& tx, std::string_view path);

  Place place_of(Transaction& tx, Id parent, std::string_view text);
  Place place_of(Transaction& tx, const Name& name) { return extend(known(tx, name.parent).place, name); }
  Place place_of_directory(Transaction& tx, Id node) { return known(tx, node).place; }
  bool is_withheld(Transaction& tx, const Name& name);
  std::string path_of(Transaction& tx, const Name& name);
  /// The path of the node's oldest name; none once it is removed.
  std::optional<std::string> any_path_of(Transaction& tx, Id node);
  static bool looks_temporary(std::string_view text);
  bool is_marker(std::string_view text) const;
  bool is_live(std::string_view text) const;
  /// Whether the node's oldest name matches `live`.
  bool is_live(Transaction& tx, Id node) const;

  /// A directory that still exists; otherwise ESTALE, which makes the kernel look its path up again.
  static Result<Node> directory(Transaction& tx, Id node);
  static bool is_empty(Transaction& tx, Id directory);
  /// Checks that `text` can become a name in `parent`.
  Result<Place> check_name(Transaction& tx, Id parent, std::string_view text);
  /// The same, and that nothing has it.
  Result<> check_free(Transaction& tx, Id parent, std::string_view text);

  static void add_root(Transaction& tx, Node root);
  // These three take a place that check_free() has passed. A new name owes the destination everything.
  /// Gives `node` its id.
  static Name add(Transaction& tx, Id parent, std::string_view text, Node& node);
  static Name add_link(Transaction& tx, Id parent, std::string_view text, Node& node);
  void move(Transaction& tx, Id name, Id parent, std::string_view text);
  /// What a setgid directory hands down to a new node.
  static void inherit_group(Transaction& tx, Id parent, Node& node);
  /// For what the destination has already. `node` has its id, and the directory does not change.
  static void add_foreign(Transaction& tx, Id parent, std::string_view text, const Node& node);
  static void set_standing(Transaction& tx, Id name, Standing standing);
  /// For a directory. See hidden_names.h.
  void set_hidden(Transaction& tx, Id name, bool hidden);
  /// The node stays until the commit.
  void remove(Transaction& tx, const Name& name);

  /// Gives a node the times that it had as `earlier`.
  static void restore_times(Transaction& tx, const Node& earlier);

  /// Stores what a name owes and replaces.
  static void save_state(Transaction& tx, const Name& name);
  static void save(Transaction& tx, const Node& node) { tx.nodes.update(node, {}); }
  /// See Node::missing_since. The older id stays.
  static void note_missing(Transaction& tx, Id node, Id since);
  static void erase(Transaction& tx, const Node& nameless) { tx.nodes.erase(nameless.id, {}); }

 private:
  struct KnownDirectory {
    Id name = 0;
    Id parent = 0;
    Place place;
  };

  /// The reference lasts until the next call.
  const KnownDirectory& known(Transaction& tx, Id node);
  Place extend(const Place& directory, std::string_view text) const;
  Place extend(const Place& directory, const Name& name) const;
  void forget_directories();
  void note_new_paths(Transaction& tx);
  static void touch_directory(Transaction& tx, Id node, int more_subdirectories = 0);

  const Options& options_;
  /// So that a request costs the same at any depth. Only touched with a transaction in hand.
  std::unordered_map<Id, KnownDirectory> directories_;
  size_t directory_bytes_ = 0;
};

/// A node that `user` makes now.
Node new_node(Transaction& tx, User user, uint32_t mode);

}  // namespace penstock::spool
