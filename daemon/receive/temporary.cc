#include "receive/temporary.h"

#include "base/crash_point.h"
#include "base/path.h"
#include "receive/replace.h"

namespace penstock::receive {

Result<Temporary> Temporary::create(const Visit& visit, std::shared_ptr<const Directory> directory,
                                    uint64_t version) {
  Litter::Claim claim = visit.scope().litter.claim(directory->path());
  Temporary file(std::move(directory), visit.scope().temporary_name(version), std::move(claim));
  const auto open = [&] {
    return Fd(
        ::openat(file.directory_->fd(), file.name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  };
  file.fd_ = open();
  if (!file.fd_ && errno == EEXIST) {
    TRY(file.entry().unlink());
    file.fd_ = open();
  }
  if (!file.fd_) {
    const Failure failure = fail_errno("cannot create a file in its directory");
    file.claim_.settle();
    return failure;
  }
  file.id_ = id_of(TRY(examine(file.fd())));
  crash_point("receive.created");
  return file;
}

std::optional<Temporary> Temporary::reopen(const Visit& visit, std::shared_ptr<const Directory> directory,
                                           uint64_t version) {
  std::string name = visit.scope().temporary_name(version);
  Result<RegularFile> found = directory->open_regular(name, O_RDWR);
  // With a second link it is some published file, and its owner could still write to another user's.
  if (!found || found->status.st_nlink != 1 || !is_ours(found->status)) return std::nullopt;
  Litter::Claim claim = visit.scope().litter.claim(directory->path());
  Temporary file(std::move(directory), std::move(name), std::move(claim));
  file.fd_ = std::move(found->fd);
  file.id_ = id_of(found->status);
  return file;
}

bool Temporary::is_in_place() const {
  const auto status = entry().look_up();
  return status && *status && id_of(**status) == id_;
}

Result<> Temporary::sync() {
  TRY(sync_fd(fd()));
  // Closing a duplicate reports what NFS has held back, while the original keeps the inode number ours.
  Fd duplicate(::fcntl(fd(), F_DUPFD_CLOEXEC, 0));
  return duplicate ? duplicate.close() : fd_.close();
}

Result<> Temporary::publish(const Visit& visit, const wire::Request& request) {
  if (!is_in_place()) return fail(ESTALE, "its temporary was removed meanwhile. It will be sent again.");
  TRY(move_into_place(visit, request, entry(), {*directory_, std::string(name_of(request.path))}));
  claim_.settle();
  return fd_.close();
}

void Temporary::discard() {
  const bool in_place = is_in_place();
  fd_ = Fd();  // First, or NFS would keep the file under another hidden name.
  if (!in_place || entry().unlink()) claim_.settle();
}

}  // namespace penstock::receive
