#pragma once

#include "spool/api/options.h"
#include "spool/ledger/ledger.h"

namespace penstock::spool {

/// The tree of names: paths, and what a path says about when it may be published. Use it in a transaction.
class Tree {
 public:
  Tree(Ledger& ledger, const Options& options) : ledger_(ledger), rows_(ledger.rows()), options_(options) {}

  /// The one name of a directory other than the root.
  std::optional<Name> name_of_directory(Id node);

  /// Whoever owns it. None for the root.
  std::optional<Name> name_at(std::string_view path);

  std::string path_of(const Name& name);
  std::string path_of_directory(Id node);

  /// The path of the node's oldest name; none once it is removed.
  std::optional<std::string> any_path_of(Id node);

  /// A directory that still exists; otherwise ESTALE, which makes the kernel look its path up again.
  Result<Node> directory(Id node);

  /// Checks that `text` can become a name in `parent`, and returns the path that it would have.
  Result<std::string> check_name(Id parent, std::string_view text);

  /// Adds a node with its first name, which nothing announces yet.
  Result<Name> add(Id parent, std::string_view text, Node& node);
  /// Adds a name for a node that the caller counts the link in.
  Result<Name> add_name(Id parent, std::string_view text, Id node);

  /// Notes in a directory's times that its entries changed.
  void touch_directory(Id node);

  bool is_empty(Id directory) { return rows_.children_by_age(directory, 0, 1).empty(); }

  /// Calls `visit` for every name below `directory`, each after those below it. It may change or erase them.
  void each_below(Id directory, const std::function<void(const Name&)>& visit);

  /// Whether a component matches the mount's `hold` patterns.
  bool is_withheld(std::string_view path) const;
  /// Whether a component is of a kind that tools rename or remove soon.
  static bool looks_temporary(std::string_view path);

 private:
  Ledger& ledger_;
  Rows& rows_;
  const Options& options_;
};

}  // namespace penstock::spool
