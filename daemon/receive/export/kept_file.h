#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/kept_name.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "wire/messages.h"

namespace penstock::receive {

/// A hidden file that may have the only copy of some blocks. It lies below the sender's top directory, where
/// no rename or removal reaches it, and only release() takes it away: no error does, and no sweep. To publish
/// it is to give it a second name, as a temporary. It then has the mode of a file whose directory may be
/// private, so it has a private directory of its own. Its calls block, and one thread at a time may use it.
class KeptFile {
 public:
  /// Nothing if it is missing.
  static Result<std::optional<KeptFile>> open(const ExportAccess& access, const KeptName& name,
                                              int access_mode);
  /// For a batch. Fails with kKeptFileLost if it should be there and is not.
  static Result<KeptFile> open_for(const ExportAccess& access, const wire::Begin& begin);

  /// Keeps what the request's path leads to, if that is a file.
  static Result<> keep(const ExportAccess& access, const wire::Request& request);
  static Result<> release(const ExportAccess& access, const KeptName& name);

  int fd() const { return file_.fd.get(); }
  /// As it was opened.
  const struct stat& status() const { return file_.status; }
  Fd take_fd() { return std::move(file_.fd); }

  /// Whether anybody had written to it between its last sync() and its opening.
  bool was_touched() const;
  /// Makes it durable, and checks that it still has its name.
  Result<> sync(const ExportAccess& access);
  /// Returns false if the file system cannot give it that name too.
  bool link_to(const Entry& entry) const;

 private:
  KeptFile(Directory directory, std::string name, RegularFile file)
      : directory_(std::move(directory)), name_(std::move(name)), file_(std::move(file)) {}
  static Result<KeptFile> create(const ExportAccess& access, const wire::Request& request);

  Directory directory_;
  std::string name_;
  RegularFile file_;
};

}  // namespace penstock::receive
