#include "spool/admin/rights.h"

#include <unistd.h>

#include <algorithm>

#include "base/path.h"
#include "base/text.h"

namespace penstock::spool {

std::optional<uint32_t> Rights::only_uid() const {
  return is_privileged_ ? std::nullopt : std::optional(caller_.user.uid);
}

bool Rights::may_have_written(const Attributes& attributes) const {
  return owns(attributes) || (S_ISREG(attributes.mode) && may(attributes, W_OK));
}

bool Rights::may(const Attributes& attributes, uint32_t access) const {
  const bool in_group =
      attributes.gid == caller_.user.gid || std::ranges::count(caller_.groups, attributes.gid) > 0;
  const int shift = attributes.uid == caller_.user.uid ? 6 : in_group ? 3 : 0;
  return caller_.user.uid == 0 || ((attributes.mode >> shift) & access) == access;
}

Result<Name> Rights::resolve(Transaction& tx, std::string_view path, bool if_writable) const {
  std::optional<Name> name = Name{.node = kRoot};
  Node node = tx.nodes.get(kRoot);
  for (std::string_view rest = path; name && !rest.empty();) {
    const std::string_view text = pop_component(rest);
    const bool searchable = node.is_directory() && (is_privileged_ || may(node.attributes, X_OK));
    name = searchable ? tx.names.child(node.id, text) : std::nullopt;
    if (name) node = tx.nodes.get(name->node);
  }
  if (name &&
      (node.is_directory() || (if_writable ? may_have_written(node.attributes) : owns(node.attributes))))
    return *name;
  return fail(ENOENT,
              "the mount has no {}{}. Check the name; a file that was removed or forgotten, or not written "
              "through this mount, has no receipt.",
              printable(path), is_privileged_ ? "" : " of yours");
}

}  // namespace penstock::spool
