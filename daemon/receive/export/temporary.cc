#include "receive/export/temporary.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/crash_point.h"
#include "base/fd.h"
#include "base/name_sync.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/export_options.h"
#include "receive/export/identity.h"
#include "receive/export/kept_file.h"
#include "receive/export/permissions.h"
#include "receive/export/replace.h"
#include "receive/export/temporary_sweeper.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

std::optional<uint32_t> preserved_user(const ExportAccess& access) {
  if (access.binding().options.owners != Owners::preserve) return std::nullopt;
  return current_user().uid;
}

Result<Fd> create_private(const Entry& entry) {
  const auto create = [&] {
    return Fd(
        ::openat(entry.directory.fd(), entry.name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  };
  Fd fd = create();
  if (fd) return fd;
  if (lacks_rights(errno) && entry.directory.is_lent()) {
    const ActingAs daemon(::geteuid());  // Not as the directory's owner, who could open it meanwhile.
    fd = create();
  }
  if (!fd) return fail_errno("cannot create a file in its directory");
  if (Result<> taken = take_over(fd.get()); !taken) {
    fd = Fd();
    TRY(remove_temporary(entry));
    return fail(std::move(taken.error()));
  }
  return fd;
}

}  // namespace

Result<> remove_temporary(const Entry& entry) {
  Result<> removed = entry.unlink();
  if (removed || !lacks_rights(removed.error().code)) return removed;
  const ActingAs daemon(::geteuid());
  return entry.unlink();
}

Result<> sync_names_through_new_file(const ExportAccess& access, Directory directory) {
  const uint64_t version =
      access.binding().runtime.wall_ns();  // Far beyond that of any of the sender's files.
  Temporary file = TRY(Temporary::create(access, std::make_shared<Directory>(std::move(directory)), version));
  Result<> synced = file.sync();
  file.discard();
  return synced;
}

Result<Temporary> Temporary::create(const ExportAccess& access, std::shared_ptr<const Directory> directory,
                                    uint64_t version) {
  TemporarySweeper::Registration registration = access.binding().sweeper.register_in(directory->path());
  Temporary file(std::move(directory), access.binding().temporary_name(version), std::move(registration));
  Result<Fd> fd = create_private(file.entry());
  if (!fd && fd.error().code == EEXIST) {
    TRY(remove_temporary(file.entry()));
    fd = create_private(file.entry());
  }
  if (!fd) file.registration_.withdraw();
  file.fd_ = TRY(std::move(fd));
  file.user_ = preserved_user(access);
  file.id_ = id_of(TRY(examine(file.fd())));
  crash_point("receive.created");
  return file;
}

std::optional<Temporary> Temporary::reopen(const ExportAccess& access,
                                           std::shared_ptr<const Directory> directory, uint64_t version) {
  std::string name = access.binding().temporary_name(version);
  Result<RegularFile> found = directory->open_regular(name, O_RDWR);
  // With a second link it is some published file, and its owner could still write to another user's.
  if (!found || found->status.st_nlink != 1 || !is_ours(found->status)) return std::nullopt;
  TemporarySweeper::Registration registration = access.binding().sweeper.register_in(directory->path());
  Temporary file(std::move(directory), std::move(name), std::move(registration));
  file.fd_ = std::move(found->fd);
  file.user_ = preserved_user(access);
  file.id_ = id_of(found->status);
  return file;
}

Result<std::optional<Temporary>> Temporary::link_kept(const ExportAccess& access,
                                                      const std::shared_ptr<const Directory>& directory,
                                                      const wire::Request& request) {
  const ExportBinding& binding = access.binding();
  // The receiver that was left behind may still be writing to one of an earlier writer id.
  if (to_hex(request.kept->writer_id) != binding.writer_id) return std::nullopt;
  std::optional<KeptFile> kept = TRY(KeptFile::open(access, *request.kept, O_RDWR));
  if (!kept || !(is_ours(kept->status()) || binding.is_owner_in(request, kept->status().st_uid)))
    return std::nullopt;
  const Entry entry{*directory, binding.temporary_name(request.version)};
  const std::optional<struct stat> left = TRY(entry.look_up());
  const nlink_t links = left && id_of(*left) == id_of(kept->status()) ? 2 : 1;
  if (kept->status().st_nlink != links) return std::nullopt;

  TRY(remove_temporary(entry));
  Temporary file(directory, entry.name, binding.sweeper.register_in(directory->path()));
  if (!kept->link_to(entry)) return std::nullopt;
  file.id_ = id_of(kept->status());
  file.user_ = preserved_user(access);
  file.fd_ = kept->take_fd();
  crash_point("receive.kept_linked");
  if ((is_ours(kept->status()) || take_over(file.fd())) && inherit_from(*directory, file.fd())) return file;
  file.discard();
  return std::nullopt;
}

Result<> Temporary::continue_in(const ExportAccess& access, std::shared_ptr<const Directory> directory) {
  directory_ = std::move(directory);
  if (user_ == preserved_user(access)) return {};
  TRY(take_over(fd()));
  user_ = preserved_user(access);
  return {};
}

bool Temporary::is_in_place() const {
  const auto status = entry().look_up();
  return status && *status && id_of(**status) == id_;
}

Result<> Temporary::sync() {
  TRY(sync_fd(fd()));
  // Closing a duplicate reports what NFS has held back, while the original keeps the inode number ours.
  Fd duplicate(::fcntl(fd(), F_DUPFD_CLOEXEC, 0));
  if (!duplicate) return fd_.close();
  return duplicate.close();
}

Result<> Temporary::publish(const ExportAccess& access, const wire::Request& request) {
  if (!is_in_place()) return fail(ESTALE, "its temporary was removed meanwhile. It will be sent again.");
  TRY(move_into_place(access, request, entry(), {*directory_, std::string(name_of(request.path))}));
  registration_.withdraw();
  return {};
}

Result<> Temporary::sync_name() const {
  std::optional<ActingAs> owner;  // It may have been given to another user than the request's.
  if (user_) owner.emplace(TRY(examine(fd())).st_uid);
  return sync_name_through_file(fd());
}

Result<> Temporary::give_up_name() {
  TRY(remove_temporary(entry()));
  registration_.withdraw();
  return {};
}

void Temporary::discard() {
  const bool in_place = is_in_place();
  fd_ = Fd();  // First, or NFS would keep the file under another hidden name.
  if (!in_place || remove_temporary(entry())) registration_.withdraw();
}

}  // namespace penstock::receive
