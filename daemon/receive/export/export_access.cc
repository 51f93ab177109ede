#include "receive/export/export_access.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/attributes.h"
#include "base/crash_point.h"
#include "base/path.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/directory_syncs.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/identity.h"
#include "receive/export/lenders.h"
#include "receive/export/permissions.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

Failure moved_meanwhile() {
  return fail(ESTALE, "its directory was moved or replaced meanwhile. It will be tried again.");
}

}  // namespace

Result<ExportAccess> ExportAccess::begin(const ExportBinding& binding, User user) {
  Directory root = TRY(binding.open_root());
  if (binding.options.owners == Owners::receiver) return ExportAccess(binding, std::move(root), Identity());
  return ExportAccess(binding, std::move(root), TRY(Identity::assume(user, binding.runtime)));
}

std::shared_ptr<const Lenders> ExportAccess::lenders_for(const wire::Request& request) const {
  if (binding_.options.owners != Owners::preserve) return nullptr;
  Lenders lenders{.user = current_user().uid, .handovers = binding_.handovers};
  for (const DirectoryOwner& owner : request.provenance.directory_owners) {
    std::string_view path = owner.of_source ? request.source : request.path;
    for (int level = 0; level < owner.levels_up; ++level) path = parent_of(path);
    lenders.named.emplace(path, squashed(owner.uid));
  }
  return std::make_shared<const Lenders>(std::move(lenders));
}

Result<std::optional<Directory>> ExportAccess::find(std::string_view path,
                                                    const wire::Request& request) const {
  Result<Directory> directory = root_.open_below(path, lenders_for(request));
  if (!directory && (directory.error().code == ENOENT || directory.error().code == ENOTDIR))
    return std::nullopt;
  return TRY(std::move(directory));
}

Result<Directory> ExportAccess::make(std::string_view path, const wire::Request& request) const {
  const std::shared_ptr<const Lenders> lenders = lenders_for(request);
  Result<Directory> found = root_.open_below(path, lenders);
  if (found || found.error().code != ENOENT) return found;
  Directory directory = TRY(root_.open_below("", lenders));
  while (!path.empty()) {
    const std::string name(pop_component(path));
    Result<Directory> child = directory.open_child(name);
    if (!child && child.error().code == ENOENT) {
      // A file's parents are made before the fence can stop it, and the successor may have removed them.
      if (binding_.may_be_left_behind())
        return fail(ESTALE,
                    "its directory is missing, and this receiver has been held up. It will be sent again.");
      TRY(create_parent({directory, name}));
      crash_point("receive.parent_made");
      child = directory.open_child(name);
    }
    directory = TRY(std::move(child));
  }
  return directory;
}

Result<> ExportAccess::sync_ancestors(const Directory& directory) const {
  const uint64_t epoch = binding_.syncs.epoch();
  const DirectorySyncs::Prefix synced = binding_.syncs.synced_prefix(root_, directory.path());
  Directory reached = TRY(root_.open_below(synced.path, directory.lenders()));
  if (reached.id() != synced.id) return moved_meanwhile();
  std::string_view rest = std::string_view(directory.path()).substr(synced.path.size());
  if (rest.starts_with('/')) rest.remove_prefix(1);
  while (!rest.empty()) {
    Directory child = TRY(reached.open_child(std::string(pop_component(rest))));
    TRY(binding_.syncs.sync_entry(reached, child, epoch));
    reached = std::move(child);
  }
  if (reached.id() != directory.id()) return moved_meanwhile();
  return {};
}

Result<> ExportAccess::sync(const Directory& directory) const {
  TRY(sync_ancestors(directory));
  return binding_.syncs.join(directory);
}

Opening ExportAccess::opening_for(const wire::Request& request, const struct stat& status) const {
  if (!binding_.is_owner_in(request, status.st_uid)) return {};
  return {.as_owner = status.st_uid};
}

}  // namespace penstock::receive
