#include "receive/export/export_binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/path.h"
#include "receive/export/export_options.h"
#include "receive/export/identity.h"
#include "receive/export/storage.h"
#include "wire/messages.h"

namespace penstock::receive {

Result<Directory> ExportBinding::open_root() const {
  Directory root = TRY(mount_record->open_root());
  if (anchor && Anchor::find(TRY(root.open_below("")), subdirectory).directory.id() != anchor)
    return fail(EXDEV, "the export has become another directory. Its storage will be checked again.");
  return root;
}

std::string ExportBinding::temporary_name(uint64_t version) const {
  return fmt::format("{}{}-{}", kTemporaryPrefix, writer_id, version);
}

bool ExportBinding::is_owner_in(const wire::Request& request, uint32_t uid) const {
  const auto is_it = [uid](uint32_t owner) { return squashed(owner) == uid; };
  return options.owners == Owners::preserve &&
         (is_it(request.attributes.uid) || std::ranges::any_of(request.provenance.former_owners, is_it));
}

}  // namespace penstock::receive
