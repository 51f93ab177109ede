#include "receive/visit.h"

#include <unistd.h>

#include <algorithm>

#include "base/crash_point.h"
#include "base/path.h"
#include "receive/permissions.h"

namespace penstock::receive {

std::string Scope::temporary_name(uint64_t version) const {
  return fmt::format("{}{}-{}", kTemporaryPrefix, writer_id, version);
}

bool Scope::is_owner_in(const wire::Request& request, uint32_t uid) const {
  const auto is_it = [uid](uint32_t owner) { return squashed(owner) == uid; };
  return options.owners == Owners::preserve &&
         (is_it(request.attributes.uid) || std::ranges::any_of(request.provenance.former_owners, is_it));
}

Result<Visit> Visit::begin(const Scope& scope, User user) {
  Directory root = TRY(scope.mount_record->open_root());
  if (scope.options.owners == Owners::receiver) return Visit(scope, std::move(root), Identity());
  return Visit(scope, std::move(root), TRY(Identity::assume(user, scope.runtime)));
}

std::shared_ptr<const Lenders> Visit::lenders_for(const wire::Request& request) const {
  if (scope_.options.owners != Owners::preserve) return nullptr;
  Lenders lenders{.user = current_user().uid, .handovers = scope_.handovers};
  for (const DirectoryOwner& owner : request.provenance.directory_owners) {
    std::string_view path = owner.of_source ? request.source : request.path;
    for (int level = 0; level < owner.levels_up; ++level) path = parent_of(path);
    lenders.named.emplace(path, squashed(owner.uid));
  }
  return std::make_shared<const Lenders>(std::move(lenders));
}

Result<Directory> Visit::copy_root(std::shared_ptr<const Lenders> lenders) const {
  Fd fd(::fcntl(root_.fd(), F_DUPFD_CLOEXEC, 0));
  if (!fd) return fail_errno("cannot open the export");
  return Directory::adopt(std::move(fd), "", std::move(lenders));
}

Result<std::optional<Directory>> Visit::find(std::string_view path, const wire::Request& request) const {
  Directory directory = TRY(copy_root(lenders_for(request)));
  while (!path.empty()) {
    Result<Directory> child = directory.open_child(std::string(pop_component(path)));
    if (!child && (child.error().code == ENOENT || child.error().code == ENOTDIR)) return std::nullopt;
    directory = TRY(std::move(child));
  }
  return directory;
}

Result<Directory> Visit::make(std::string_view path, const wire::Request& request) const {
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

Result<> Visit::secure(const Directory& directory) const {
  const uint64_t epoch = scope_.syncs.epoch();
  Directory reached = TRY(copy_root(directory.lenders()));
  for (std::string_view path = directory.path(); !path.empty();) {
    Directory child = TRY(reached.open_child(std::string(pop_component(path))));
    TRY(scope_.syncs.secure(reached, child, epoch));
    reached = std::move(child);
  }
  if (reached.id() != directory.id()) {
    return fail(ESTALE, "its directory was moved or replaced meanwhile. It will be tried again.");
  }
  return {};
}

Result<> Visit::sync(const Directory& directory) const {
  TRY(secure(directory));
  return scope_.syncs.join(directory);
}

Opening Visit::opening_for(const wire::Request& request, const struct stat& status) const {
  if (!scope_.is_owner_in(request, status.st_uid)) return {};
  return {.as_owner = status.st_uid};
}

}  // namespace penstock::receive
