#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "base/digest.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "wire/messages.h"

namespace penstock::receive {

/// What has a name at the destination, where anybody may have put it, and the ways to recognise it. It holds
/// no descriptor, or NFS would keep what is removed under a hidden name. Its calls block.
class Occupant {
 public:
  /// Nothing if the name is free. Opens a regular file, since only that makes NFS ask its server. `access`,
  /// the request and the entry's directory must outlive the result.
  static Result<std::optional<Occupant>> find(const ExportAccess& access, const wire::Request& request,
                                              Entry entry);

  const struct stat& status() const { return status_; }
  bool is_file_of(uint64_t size_bytes) const;
  /// Whether it is a regular file of this size and time, which spares reading it.
  bool has_stamp(uint64_t size_bytes, int64_t mtime_ns) const;
  /// The same, and for a foreign file that was never read, whether it is that very one.
  bool has_stamp(const SentContent& sent) const;

  /// Whether it is a regular file or a symbolic link with this content. Reads a file at most once.
  Result<bool> has_content(uint64_t size_bytes, const Digest& digest);
  /// The same for the content of the request.
  Result<bool> has_content();
  /// Whether it has the type of the request's object and, as far as the request tells, its content.
  Result<bool> is_as_delivered();

  /// If not, reading it means changing its mode for a moment, and so its ctime.
  bool is_readable() const { return is_readable_; }
  /// Whether the name still leads to it, untouched. It looks only if a read has taken time since find().
  Result<bool> is_current() const;
  /// Fails with ESTALE unless `now` is the same object, and for a file has the same size and time.
  Result<> confirm_same(const std::optional<struct stat>& now) const;
  /// Opens this very file for reading.
  Result<RegularFile> open() const;

 private:
  Occupant(const ExportAccess& access, const wire::Request& request, Entry entry, const struct stat& status)
      : access_(access), request_(request), entry_(std::move(entry)), status_(status) {}
  Result<RegularFile> open_name(bool despite_mode) const;
  /// Whether `digest` stands in for another object than this.
  bool is_ruled_out_by(const Digest& digest) const;

  const ExportAccess& access_;
  const wire::Request& request_;
  Entry entry_;
  struct stat status_;
  bool is_readable_ = true;
  std::optional<Digest> digest_;  ///< Of a file that has been read.
};

/// For a name that is not what it was a moment ago.
Failure changed_meanwhile();

}  // namespace penstock::receive
