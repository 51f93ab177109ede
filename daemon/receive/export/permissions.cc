#include "receive/export/permissions.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/capabilities.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_options.h"
#include "receive/export/identity.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

constexpr uint32_t kLeaveId = UINT32_MAX;
constexpr mode_t kParentMode = 0755;

constexpr const char* kAccessAcl = "system.posix_acl_access";

/// Empty if it has none. `fd` may be an O_PATH descriptor.
Result<std::vector<char>> extended_attribute_of(int fd, const char* name) {
  const std::string path = path_of_descriptor(fd);
  ssize_t size = ::getxattr(path.c_str(), name, nullptr, 0);
  std::vector<char> value(std::max<ssize_t>(size, 0));
  if (size > 0) size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size < 0 && errno != ENODATA && errno != EOPNOTSUPP)
    return fail_errno("cannot read {}", printable(name));
  value.resize(std::max<ssize_t>(size, 0));
  return value;
}

Result<std::vector<char>> default_acl_of(const Directory& directory) {
  return extended_attribute_of(directory.fd(), "system.posix_acl_default");
}

/// An empty one removes it.
Result<> set_acl(int fd, const std::vector<char>& acl) {
  const int result =
      acl.empty() ? ::fremovexattr(fd, kAccessAcl) : ::fsetxattr(fd, kAccessAcl, acl.data(), acl.size(), 0);
  if (result != 0 && errno != ENODATA && errno != EOPNOTSUPP) return fail_errno("cannot set its ACL");
  return {};
}

/// Without its ACL, a file would give its group all that the ACL's mask allows.
Result<> take_over_extended_attributes(const Entry& predecessor, int fd) {
  const Result<Fd> earlier = predecessor.directory.pin(predecessor.name);
  if (!earlier) return earlier.error().code == ENOENT ? Result<>() : fail(earlier.error());
  if (!S_ISREG(TRY(examine(earlier->get())).st_mode)) return {};
  std::vector<char> names(XATTR_LIST_MAX);
  const ssize_t size = ::listxattr(path_of_descriptor(earlier->get()).c_str(), names.data(), names.size());
  if (size < 0) return errno == EOPNOTSUPP ? Result<>() : fail_errno("cannot list its extended attributes");
  for (size_t at = 0; at < static_cast<size_t>(size); at += std::strlen(&names[at]) + 1) {
    if (!std::string_view(&names[at]).starts_with("user.")) continue;
    const Result<std::vector<char>> value = extended_attribute_of(earlier->get(), &names[at]);
    if (!value && value.error().code == EACCES) continue;  // It may be written and not read.
    if (!value) return fail(value.error());
    if (::fsetxattr(fd, &names[at], value->data(), value->size(), 0) != 0)
      return fail_errno("cannot set {}", printable(&names[at]));
  }
  return set_acl(fd, TRY(extended_attribute_of(earlier->get(), kAccessAcl)));
}

/// What the default ACL of `directory` leaves of the permissions of a new object; nothing if it has none.
Result<std::optional<mode_t>> allowed_by_default_acl(const Directory& directory) {
  const std::vector<char> acl = TRY(default_acl_of(directory));
  if (acl.empty()) return std::nullopt;
  mode_t owner = 0;
  mode_t group = 0;
  mode_t other = 0;
  posix_acl_xattr_entry entry{};
  for (size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= acl.size(); at += sizeof entry) {
    std::memcpy(&entry, &acl[at], sizeof entry);
    const unsigned tag = le16toh(entry.e_tag);
    const mode_t permissions = le16toh(entry.e_perm) & S_IRWXO;
    if (tag == ACL_USER_OBJ) owner = permissions;
    if (tag == ACL_GROUP_OBJ || tag == ACL_MASK) group = permissions;  // The mask, if any, comes later.
    if (tag == ACL_OTHER) other = permissions;
  }
  return (owner << 6U) | (group << 3U) | other;
}

/// The mode that a disk would have given the request's object under a default ACL that leaves `allowed`, less
/// setuid and setgid.
mode_t mode_within(std::optional<mode_t> allowed, const wire::Request& request) {
  const mode_t mode = request.attributes.mode & (ACCESSPERMS | S_ISVTX);
  const std::optional<uint32_t> unmasked = request.provenance.unmasked_permissions;
  return unmasked && allowed ? (mode & S_ISVTX) | (*unmasked & *allowed) : mode;
}

/// The same under the default ACL of `directory`.
Result<mode_t> mode_under(const Directory& directory, const wire::Request& request) {
  if (!request.provenance.unmasked_permissions) return mode_within(std::nullopt, request);
  return mode_within(TRY(allowed_by_default_acl(directory)), request);
}

int change_ids(int fd, uint32_t uid, uint32_t gid) { return ::fchownat(fd, "", uid, gid, AT_EMPTY_PATH); }

Result<> change_ids_as_daemon(int fd, uint32_t uid, uint32_t gid) {
  const ActingAs daemon(::geteuid());
  if (change_ids(fd, uid, gid) == 0) return {};
  if (errno != EPERM) return fail_errno("cannot set its owner and group");
  return fail(
      EPERM,
      "the receiver may not set its owner and group. Give the daemon CAP_CHOWN and a file system that "
      "does not squash root, or set owners = \"receiver\".");
}

/// Completes a `chown` that root made in the mount.
Result<> follow_owner(const ExportAccess& access, const wire::Request& request, int fd) {
  if (request.provenance.former_owners.empty()) return {};
  const struct stat status = TRY(examine(fd));
  const uint32_t wanted = squashed(request.attributes.uid);
  if (status.st_uid == wanted || !access.binding().is_owner_in(request, status.st_uid)) return {};
  if (S_ISDIR(status.st_mode)) access.binding().handovers->note(id_of(status), status.st_uid, wanted);
  return change_ids_as_daemon(fd, wanted, kLeaveId);
}

/// The group follows only if somebody chose one, so that otherwise a directory can hand down its own.
Result<> follow_group(const ExportAccess& access, const wire::Request& request, int fd) {
  if (access.binding().options.owners != Owners::preserve) return {};
  const uint32_t gid = request.attributes.gid;
  if (!access.binding().capabilities.has(Capability::provenance)) {
    // Release 1 does not tell. A group other than the user's own must have been chosen.
    if (gid == 0 || gid == current_user().gid || change_ids(fd, kLeaveId, gid) == 0) return {};
    return errno == EPERM || errno == EINVAL ? Result<>() : fail_errno("cannot set its group");
  }
  if (!request.provenance.group_chosen) return {};
  const struct stat status = TRY(examine(fd));
  if (status.st_gid == squashed(gid) || change_ids(fd, kLeaveId, squashed(gid)) == 0) return {};
  if (errno != EPERM || status.st_uid != current_user().uid) return fail_errno("cannot set its group");
  // Root may choose a group that the owner is not in.
  return change_ids_as_daemon(fd, kLeaveId, squashed(gid));
}

Result<> set_mode(int fd, mode_t mode) {
  if (::fchmod(fd, mode) != 0) return fail_errno("cannot set its mode");
  return {};
}

std::array<timespec, 2> times_of(const Attributes& attributes) {
  return {to_timespec(attributes.atime_ns), to_timespec(attributes.mtime_ns)};
}

Result<> set_times(int fd, const Attributes& attributes) {
  if (::futimens(fd, times_of(attributes).data()) != 0) return fail_errno("cannot set its times");
  return {};
}

/// Any chmod takes S_ISGID away, unless it comes from a member of the group or with CAP_FSETID.
Result<> set_directory_mode(int fd, const struct stat& status, mode_t mode) {
  if ((status.st_mode & ALLPERMS) == mode) return {};
  if ((mode & S_ISGID) != 0 && status.st_uid == current_user().uid) {
    const ActingAs daemon(::geteuid());
    if (::fchmod(fd, mode) == 0) return {};
  }
  return set_mode(fd, mode);  // As the owner, whom a file server that squashes root still obeys.
}

Result<bool> make_with_mode(const Entry& entry, mode_t mode) {
  // With a umask of its own, a thread gets the mode at once, and needs no chmod that could cost S_ISGID.
  thread_local const bool has_own_umask = ::unshare(CLONE_FS) == 0;
  mode_t usual = 0;
  if (has_own_umask) usual = ::umask(0);
  const int result =
      entry.directory.attempt([&] { return ::mkdirat(entry.directory.fd(), entry.name.c_str(), mode); });
  if (has_own_umask) ::umask(usual);
  if (result == 0 || errno == EEXIST) return result == 0;
  const int code = errno;
  return fail(code, "cannot create the directory {}: {}",
              printable(join_path(entry.directory.path(), entry.name)), errno_text(code));
}

bool belongs_to_another(const ExportAccess& access, const struct stat& status) {
  return access.binding().options.owners == Owners::preserve && status.st_uid != current_user().uid;
}

}  // namespace

Result<> NewFileAttributes::set(const wire::Request& request, const Directory& parent, int fd) {
  TRY(follow_group(access_, request, fd));
  if (request.provenance.continues_file)
    TRY(take_over_extended_attributes({parent, std::string(name_of(request.path))}, fd));
  if (request.provenance.unmasked_permissions && parent.id() != last_parent_) {
    allowed_there_ = TRY(allowed_by_default_acl(parent));
    last_parent_ = parent.id();
  }
  TRY(set_mode(fd, mode_within(allowed_there_, request)));
  return set_times(fd, request.attributes);
}

Result<> update_file(const ExportAccess& access, const wire::Request& request, int fd) {
  TRY(follow_owner(access, request, fd));
  TRY(follow_group(access, request, fd));
  // Without a chmod it keeps the mode that it was made with, under whichever default ACL that was. A foreign
  // file keeps even a setuid bit.
  if (!request.provenance.unmasked_permissions && TRY(examine(fd)).st_mode != request.attributes.mode) {
    TRY(set_mode(fd, request.attributes.mode & (ACCESSPERMS | S_ISVTX)));
  }
  return set_times(fd, request.attributes);
}

Result<> update_directory(const ExportAccess& access, const wire::Request& request,
                          const Directory& directory) {
  TRY(follow_owner(access, request, directory.fd()));
  const Fd fd = TRY(directory.reopen());
  const struct stat status = TRY(examine(fd.get()));
  if (!belongs_to_another(access, status)) TRY(follow_group(access, request, fd.get()));
  // Its own default ACL is the one that it was made under, even if it has been moved since. S_ISGID only
  // hands down its group, which a site relies on once it has set it.
  const mode_t mode =
      TRY(mode_under(directory, request)) | S_IRWXU | ((request.attributes.mode | status.st_mode) & S_ISGID);
  // A foreign one that only gets new times may stay read-only.
  const bool keeps_mode = request.digest && status.st_mode == request.attributes.mode;
  Result<> changed = keeps_mode ? Result<>() : set_directory_mode(fd.get(), status, mode);
  if (changed) changed = set_times(fd.get(), request.attributes);
  return changed || changed.error().code == EPERM ? Result<>() : changed;
}

Result<> update_link(const ExportAccess& access, const wire::Request& request, const Entry& entry) {
  const Fd link = TRY(entry.directory.pin(entry.name));
  const struct stat status = TRY(examine(link.get()));
  if (!S_ISLNK(status.st_mode))
    return fail(ESTALE, "it was replaced there meanwhile. It will be tried again.");
  if (request.action == wire::Action::symlink && may_be_made_on_loan(entry.directory, status)) {
    TRY(take_over(link.get()));
  }
  TRY(follow_owner(access, request, link.get()));
  if (!belongs_to_another(access, TRY(examine(link.get())))) TRY(follow_group(access, request, link.get()));
  if (::utimensat(AT_FDCWD, path_of_descriptor(link.get()).c_str(), times_of(request.attributes).data(), 0) !=
          0 &&
      errno != EOPNOTSUPP && errno != EPERM) {
    return fail_errno("cannot set its times");
  }
  return {};
}

bool may_be_made_on_loan(const Directory& parent, const struct stat& status) {
  if (status.st_uid == current_user().uid || status.st_uid == 0 || !parent.is_lent()) return false;
  const Result<struct stat> now = examine(parent.fd());
  return parent.lenders()->has(parent.path(), status.st_uid) || (now && now->st_uid == status.st_uid);
}

Result<> take_over(int fd) { return change_ids_as_daemon(fd, current_user().uid, kLeaveId); }

Result<> inherit_from(const Directory& parent, int fd) {
  const struct stat directory = TRY(examine(parent.fd()));
  const uint32_t gid = (directory.st_mode & S_ISGID) != 0 ? directory.st_gid : current_user().gid;
  if (TRY(examine(fd)).st_gid != gid && change_ids(fd, kLeaveId, gid) != 0)
    TRY(change_ids_as_daemon(fd, kLeaveId, gid));
  TRY(set_acl(fd, TRY(default_acl_of(parent))));
  return set_mode(fd, 0600);
}

Result<bool> create_directory(const Entry& entry, const wire::Request& request) {
  return make_with_mode(entry, TRY(mode_under(entry.directory, request)) | S_IRWXU);
}

Result<bool> create_parent(const Entry& entry) {
  return make_with_mode(entry, TRY(allowed_by_default_acl(entry.directory)).value_or(kParentMode) | S_IRWXU);
}

}  // namespace penstock::receive
