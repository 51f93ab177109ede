#include "spool/admin/owned_names.h"

#include <utility>
#include <vector>

#include "base/path.h"

namespace penstock::spool {
namespace {

using OwnedNameVisitor = std::function<Result<bool>(const OwnedName&)>;
using NameWithAttributes = std::pair<Name, Attributes>;

/// Returns whether to go on.
Result<bool> visit_tree(Ledger& ledger, const Rights& rights, const NameWithAttributes& top,
                        const std::string& path, const OwnedNameVisitor& visit) {
  constexpr size_t kPage = 128;
  const bool is_directory = S_ISDIR(top.second.mode);
  std::string after;
  for (bool has_more = is_directory; has_more;) {
    const std::vector<NameWithAttributes> page = TRY(ledger.transact([&](Transaction& tx) {
      std::vector<NameWithAttributes> names;
      for (const Name& name : tx.names.children_by_text(top.first.node, after, kPage))
        names.emplace_back(name, tx.nodes.get(name.node).attributes);
      return names;
    }));
    for (const NameWithAttributes& child : page) {
      if (!TRY(visit_tree(ledger, rights, child, join_path(path, child.first.text), visit))) return false;
      after = child.first.text;
    }
    has_more = page.size() == kPage;
  }
  if (top.first.id == 0 || !rights.owns(top.second)) return true;
  return visit({top.first, path, is_directory});
}

}  // namespace

Result<> each_owned_name(Ledger& ledger, const Rights& rights, const std::string& path,
                         const OwnedNameVisitor& visit) {
  const NameWithAttributes top = TRY(ledger.transact([&](Transaction& tx) -> Result<NameWithAttributes> {
    const Name name = TRY(rights.resolve(tx, path));
    return NameWithAttributes(name, tx.nodes.get(name.node).attributes);
  }));
  TRY(visit_tree(ledger, rights, top, path, visit));
  return {};
}

}  // namespace penstock::spool
