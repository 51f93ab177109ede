#include "receive/export/fence.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/guard.h"
#include "receive/export/identity.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Returns false if the calling thread may not look there.
Result<bool> remove_fenced_temporary(const Directory& root, std::string_view path, const std::string& name) {
  const Result<Directory> directory = root.open_below(path);
  const Result<std::optional<struct stat>> status =
      directory ? directory->look_up(name) : fail(directory.error());
  if (!status) {
    const int code = status.error().code;
    if (lacks_rights(code)) return false;
    if (code == ENOENT || code == ENOTDIR || code == ELOOP || code == ENAMETOOLONG) return true;
    return fail(status.error());
  }
  if (*status) TRY(Entry{*directory, name}.unlink());
  return true;
}

Result<> fence_temporary(const ExportBinding& binding, const Directory& root, const wire::Request& request) {
  const std::string name =
      fmt::format("{}{}-{}", kTemporaryPrefix, to_hex(request.fenced_writer), request.version);
  Result<bool> removed = remove_fenced_temporary(root, parent_of(request.path), name);
  // A file server that squashes root lets only the user in.
  if (binding.options.owners == Owners::preserve &&
      (removed ? !*removed : lacks_rights(removed.error().code))) {
    const Identity identity = TRY(Identity::assume(request.user, binding.runtime));
    removed = remove_fenced_temporary(root, parent_of(request.path), name);
  }
  // Where neither may look, the earlier receiver may not rename.
  TRY(std::move(removed));
  return {};
}

}  // namespace

Result<> admit_fence(std::string_view subdirectory, wire::Request& request) {
  if (request.fenced_writer.size() != wire::kSpoolIdBytes) {
    return fail(EINVAL, "the sender did not say whose request it was. Upgrade both nodes.");
  }
  TRY(wire::check_path(request.path));
  request.path = join_path(subdirectory, request.path);
  return {};
}

Result<> fence(const ExportBinding& binding, const wire::Request& request) {
  const Directory root = TRY(binding.open_root());
  if (request.path.size() > binding.subdirectory.size()) TRY(fence_temporary(binding, root, request));
  if (TRY(remove_idle_guard({root, guard_name(to_hex(request.fenced_writer), request.version)}))) return {};
  return fail(EBUSY,
              "an earlier receiver of this export is still in the middle of changing it. Wait for that "
              "receiver, or stop or kill it.");
}

}  // namespace penstock::receive
