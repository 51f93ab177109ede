#pragma once

// The owner, group, mode and times that objects get at the destination. These calls block, and sync nothing.

#include <sys/stat.h>

#include <optional>

#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/lenders.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Gives files that are about to get their names the attributes of their requests. Files that follow each
/// other in a directory share one look at its default ACL, so keep it for one batch at most.
class NewFileAttributes {
 public:
  explicit NewFileAttributes(const ExportAccess& access) : access_(access) {}
  Result<> set(const wire::Request& request, const Directory& parent, int fd);

 private:
  const ExportAccess& access_;
  std::optional<FileId> last_parent_;
  std::optional<mode_t> allowed_there_;
};

/// Brings those of a delivered file up to date.
Result<> update_file(const ExportAccess& access, const wire::Request& request, int fd);

/// The same for a directory, new or old. One that belongs to someone else is shared, and is left alone.
Result<> update_directory(const ExportAccess& access, const wire::Request& request,
                          const Directory& directory);

/// The same for a symbolic link.
Result<> update_link(const ExportAccess& access, const wire::Request& request, const Entry& entry);

/// Whether `status`, of something in `parent`, has an owner who may only have lent a hand to make it.
bool may_be_made_on_loan(const Directory& parent, const struct stat& status);

/// Gives an object to the user as whom the calling thread acts, by the daemon's privilege. `fd` may be an
/// O_PATH descriptor. The caller answers for the right to do so.
Result<> take_over(int fd);

/// Gives a file that was made elsewhere the group and the ACL that `parent` hands down, and mode 0600.
Result<> inherit_from(const Directory& parent, int fd);

/// Makes the request's directory at `entry`, with its mode. Returns false if the name is taken.
Result<bool> create_directory(const Entry& entry, const wire::Request& request);

/// The same for a parent that no request describes.
Result<bool> create_parent(const Entry& entry);

}  // namespace penstock::receive
