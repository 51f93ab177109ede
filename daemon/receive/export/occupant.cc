#include "receive/export/occupant.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/digest.h"
#include "base/precondition.h"
#include "base/result.h"
#include "disk/reread.h"
#include "receive/export/browse.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/identity.h"
#include "wire/messages.h"

namespace penstock::receive {

Failure changed_meanwhile() {
  return fail(ESTALE, "it was changed there meanwhile. It will be tried again.");
}

Result<std::optional<Occupant>> Occupant::find(const ExportAccess& access, const wire::Request& request,
                                               Entry entry) {
  const std::optional<struct stat> status = TRY(entry.look_up());
  if (!status) return std::nullopt;
  Occupant occupant(access, request, std::move(entry), *status);
  if (!S_ISREG(status->st_mode)) return occupant;
  const Result<RegularFile> file = occupant.open_name(false);
  if (file) {
    occupant.status_ = file->status;
    return occupant;
  }
  const int code = file.error().code;
  if (code == ENOENT) return std::nullopt;
  if (!lacks_rights(code) && code != EWOULDBLOCK)
    return fail(file.error());  // The last is a lease, as Samba's.
  occupant.is_readable_ = false;
  return occupant;
}

Result<RegularFile> Occupant::open_name(bool despite_mode) const {
  Opening opening = access_.opening_for(request_, status_);
  opening.despite_mode = despite_mode;
  return entry_.directory.open_regular(entry_.name, O_RDONLY, opening);
}

Result<RegularFile> Occupant::open() const {
  RegularFile file = TRY(open_name(true));
  TRY(confirm_same(file.status));
  return file;
}

bool Occupant::is_file_of(uint64_t size_bytes) const {
  return S_ISREG(status_.st_mode) && static_cast<uint64_t>(status_.st_size) == size_bytes;
}

bool Occupant::has_stamp(uint64_t size_bytes, int64_t mtime_ns) const {
  return is_file_of(size_bytes) && is_stored_as(mtime_ns, to_ns(status_.st_mtim));
}

bool Occupant::has_stamp(const SentContent& sent) const {
  return has_stamp(sent.size_bytes, sent.mtime_ns) && !is_ruled_out_by(sent.digest);
}

bool Occupant::is_ruled_out_by(const Digest& digest) const {
  return digest.is_unread() && !digest.is_unread_of(identity_of(entry_).value_or(0));
}

Result<bool> Occupant::has_content(uint64_t size_bytes, const Digest& digest) {
  if (S_ISLNK(status_.st_mode)) {
    const std::optional<std::string> target = entry_.read_link();
    return target && SentContent::of_link(*target).digest == digest;
  }
  if (!is_file_of(size_bytes)) return false;
  if (digest.is_unread())
    return digest == Digest::of_unread(identity_of(entry_).value_or(0), to_ns(status_.st_mtim)) ||
           (digest == request_.digest && has_stamp({size_bytes, request_.attributes.mtime_ns, digest}));
  if (!digest_) {
    const RegularFile file = TRY(open());
    status_ = file.status;
    digest_ = TRY(disk::reread(file.fd.get(), size_bytes, access_.binding().cancelled)).digest();
  }
  return digest_ == digest;
}

Result<bool> Occupant::has_content() {
  if (!request_.digest || S_ISLNK(status_.st_mode) != S_ISLNK(request_.attributes.mode)) return false;
  return has_content(request_.size_bytes, *request_.digest);
}

Result<bool> Occupant::is_as_delivered() {
  if ((status_.st_mode & S_IFMT) != (request_.attributes.mode & S_IFMT)) return false;
  if (request_.digest && is_ruled_out_by(*request_.digest)) return false;
  if (S_ISDIR(status_.st_mode) || !request_.digest) return true;
  if (has_stamp(request_.size_bytes, request_.attributes.mtime_ns)) return true;
  // After `touch` the request has the new time, and may tell the one with which the file was sent.
  const auto was_sent_so = [&](const SentContent& sent) {
    return sent.digest == request_.digest && has_stamp(sent.size_bytes, sent.mtime_ns);
  };
  if (request_.precondition && std::ranges::any_of(request_.precondition->own, was_sent_so)) return true;
  return has_content();
}

Result<bool> Occupant::is_current() const {
  if (!digest_) return true;
  const std::optional<Occupant> now = TRY(find(access_, request_, entry_));
  return now && confirm_same(now->status_) && to_ns(now->status_.st_ctim) == to_ns(status_.st_ctim);
}

Result<> Occupant::confirm_same(const std::optional<struct stat>& now) const {
  if (!now || id_of(*now) != id_of(status_)) return changed_meanwhile();
  // The ctime would not do: `ln f a; ln f b` are carried out side by side, and each changes it.
  if (S_ISREG(status_.st_mode) &&
      (now->st_size != status_.st_size || to_ns(now->st_mtim) != to_ns(status_.st_mtim))) {
    return changed_meanwhile();
  }
  return {};
}

}  // namespace penstock::receive
