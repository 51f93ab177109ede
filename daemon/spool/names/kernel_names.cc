#include "spool/names/kernel_names.h"

#include "spool/api/file_system.h"

namespace penstock::spool {
namespace {

/// The kernel forgets an unused directory at once; this is for its message to be read.
constexpr Duration kTimeToForget = std::chrono::seconds(2);

}  // namespace

bool may_be_in_use(const Core& core, Id directory) { return core.directory_lookups.contains(directory); }

void drop_stale_names(Core& core) {
  std::unique_lock lock(core.mutex);
  const std::vector<Name> names = std::exchange(core.stale_names, {});
  const std::shared_ptr<Kernel> kernel = core.kernel;
  lock.unlock();
  if (!kernel) return;
  for (const Name& name : names) kernel->drop_name(name.parent, name.text);
}

Result<> DirectoryCheck::check(const Name& listed, bool with_steps) {
  std::shared_ptr<Kernel> kernel;
  std::optional<Name> name;
  std::string path;
  TRY(core_.transact([&] {
    if (!may_be_in_use(core_, listed.node) || !core_.tree.is_empty(listed.node)) return;
    name = core_.rows.find<Name>(listed.id);
    if (!name || core_.rows.steps_of(listed.node).empty() == with_steps) return;
    kernel = core_.kernel;
    path = core_.tree.path_of(*name);
  }));
  if (!kernel) return {};

  // Only the kernel knows for certain, but asking it has a price for a program that does work there:
  // getcwd(3) fails until somebody looks the path up again. So it is not asked about what /proc shows.
  if (!seen_in_use_) seen_in_use_ = kernel->paths_in_use();
  if (seen_in_use_->contains(path)) return {};
  kernel->drop_name(name->parent, name->text);
  std::unique_lock lock(core_.mutex);
  core_.directory_forgotten.wait_for(lock, kTimeToForget, [&] { return !may_be_in_use(core_, listed.node); });
  return {};
}

}  // namespace penstock::spool
