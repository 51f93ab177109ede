#include "spool/admin/directory_check.h"

#include <memory>

#include "spool/names/hidden_names.h"

namespace penstock::spool {
namespace {

/// The kernel forgets an unused directory at once; this is for its message to be read.
constexpr Duration kTimeToForget = std::chrono::seconds(2);

}  // namespace

Result<> DirectoryCheck::check(const Name& listed, bool with_steps) {
  std::shared_ptr<Kernel> kernel;
  std::optional<Name> name;
  std::string path;
  TRY(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) {
    if (!kernel_.may_be_in_use(listed.node) || !Tree::is_empty(tx, listed.node)) return;
    name = tx.names.find(listed.id);
    if (!name || tx.steps.first_of(listed.node).has_value() != with_steps) return;
    kernel = kernel_.kernel();
    path = shown_path(tx, tree_.path_of(tx, *name));
  }));
  if (!kernel) return {};

  // Only the kernel knows for certain, but asking it has a price for a program that does work there:
  // getcwd(3) fails until somebody looks the path up again. So it is not asked about what /proc shows.
  if (!seen_in_use_) seen_in_use_ = kernel->paths_in_use();
  if (seen_in_use_->contains(path)) return {};
  kernel->drop_name(name->parent, name->text);
  const SpoolLock lock(ledger_.mutex());
  ledger_.mutex().await_that(steady_time() + kTimeToForget,
                             [&]() REQUIRES(spool_lock) { return !kernel_.may_be_in_use(listed.node); });
  return {};
}

}  // namespace penstock::spool
