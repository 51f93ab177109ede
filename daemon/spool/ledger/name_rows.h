#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "spool/ledger/row_table.h"

namespace penstock::spool {

/// What the names of one node owe the destination, taken together.
struct Debts {
  bool content = false;
  bool attributes = false;
  NameState::Turn last_turn = NameState::Turn::idle;
};

class NameRows : public RowTable<Name> {
 public:
  using RowTable::RowTable;

  std::optional<Name> child(Id parent, std::string_view text);
  std::vector<Name> children_by_age(Id parent, Id after, size_t most);
  std::vector<Name> children_by_text(Id parent, std::string_view after, size_t most);

  /// The oldest first. A file may have thousands, which the queries after this one do not read.
  std::vector<Name> of(Id node);
  std::optional<Name> oldest_of(Id node);
  /// `hint` may be the node's only name.
  Debts debts_of(const Node& node, Id hint = 0);
  /// For a node with several names: the oldest first.
  std::vector<Name> links_owing_content(Id node);
  /// One of those that is not idle, and if possible not withheld.
  std::optional<Name> other_link_owing_content(const Name& name);
  std::optional<Name> other_link(const Name& name);
  /// Another name under which the destination has the node's present content, or will have.
  std::optional<Name> twin_of(Id node, Id name);

  /// Those that are urgent or have settled by `now`, in the order in which they enter the queue.
  std::vector<Name> ripe(Due now, size_t most);
  /// When the next one will be ripe.
  std::optional<Due> next_due();
  /// In the same order: those after `after` that will bring a change from before `ticket`.
  std::vector<Name> bringing(Id ticket, const Name& after, size_t most);
  /// Of one user or of all: those that will bring a change from before `ticket`, other than a directory's
  /// attributes.
  std::vector<Name> unqueued(Id ticket, std::optional<uint32_t> uid, size_t most);
  /// Of the changes that any will bring; 0 if there is none.
  Id oldest_change();
  Id newest_change();
  /// Regular files that settle after `after` and up to `until`, and owe their content.
  std::vector<Name> settling_files(Due after, Due until, size_t most);
  /// Whether any regular file is urgent or settling, and owes its content.
  bool will_bring_any_file();
  /// Whether a name in the directory is urgent or settling.
  bool has_waiting_child(Id parent);
  /// All that are not idle.
  std::vector<Id> waiting();

  struct Pending {
    uint64_t names = 0;
    int64_t oldest_ns = 0;
  };
  /// Those that are urgent or settling, of one user or of all.
  Pending pending(std::optional<uint32_t> uid);
};

}  // namespace penstock::spool
