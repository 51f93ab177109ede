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
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/identity.h"
#include "receive/export/lenders.h"
#include "receive/export/permissions.h"
#include "wire/messages.h"

namespace penstock::receive {

Result<ExportAccess> ExportAccess::begin(const ExportBinding& binding, User user) {
  Directory root = TRY(binding.mount_record->open_root());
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

Result<Directory> ExportAccess::copy_root(std::shared_ptr<const Lenders> lenders) const {
  Fd fd(::fcntl(root_.fd(), F_DUPFD_CLOEXEC, 0));
  if (!fd) return fail_errno("cannot open the export");
  return Directory::adopt(std::move(fd), "", std::move(lenders));
}

Result<std::optional<Directory>> ExportAccess::find(std::string_view path,
                                                    const wire::Request& request) const {
  Directory directory = TRY(copy_root(lenders_for(request)));
  while (!path.empty()) {
    Result<Directory> child = directory.open_child(std::string(pop_component(path)));
    if (!child && (child.error().code == ENOENT || child.error().code == ENOTDIR)) return std::nullopt;
    directory = TRY(std::move(child));
  }
  return directory;
}

Result<Directory> ExportAccess::make(std::string_view path, const wire::Request& request) const {
  Directory directory = TRY(copy_root(lenders_for(request)));
  while (!path.empty()) {
    const std::string name(pop_component(path));
    Result<Directory> child = directory.open_child(name);
    if (!child && child.error().code == ENOENT) {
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
  Directory reached = TRY(copy_root(directory.lenders()));
  for (std::string_view path = directory.path(); !path.empty();) {
    Directory child = TRY(reached.open_child(std::string(pop_component(path))));
    TRY(binding_.syncs.sync_entry(reached, child, epoch));
    reached = std::move(child);
  }
  if (reached.id() != directory.id()) {
    return fail(ESTALE, "its directory was moved or replaced meanwhile. It will be tried again.");
  }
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
