#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"
#include "receive/export/directory.h"
#include "receive/export/export_access.h"
#include "receive/export/lenders.h"
#include "receive/export/temporary_sweeper.h"
#include "wire/messages.h"

namespace penstock::receive {

/// A hidden file in the directory where it will be published. Its calls block, and one thread at a time may
/// use it. Destroying it leaves the file, to be resumed or swept.
class Temporary {
 public:
  /// An empty one. Replaces whatever has its name.
  static Result<Temporary> create(const ExportAccess& access, std::shared_ptr<const Directory> directory,
                                  uint64_t version);
  /// The one that an earlier attempt left, if it is fit for use.
  static std::optional<Temporary> reopen(const ExportAccess& access,
                                         std::shared_ptr<const Directory> directory, uint64_t version);
  /// A second name for the request's kept file, if that can have one and has not been published yet.
  static Result<std::optional<Temporary>> link_kept(const ExportAccess& access,
                                                    const std::shared_ptr<const Directory>& directory,
                                                    const wire::Request& request);

  int fd() const { return fd_.get(); }
  const std::shared_ptr<const Directory>& directory() const { return directory_; }

  /// Carries on for another request, which has opened the same directory, and whose user may have been given
  /// the file since its first batch.
  Result<> continue_in(const ExportAccess& access, std::shared_ptr<const Directory> directory);

  /// Whether its name still leads to it: a sweep or another receiver may have removed it.
  bool is_in_place() const;

  /// Syncs it and checks what closing it would report. After a failure it must be discarded: the kernel may
  /// have dropped the pages.
  Result<> sync();
  /// Gives the synced file its final name. Its directory has yet to be synced, and then it is to be closed.
  Result<> publish(const ExportAccess& access, const wire::Request& request);
  /// For a published one, where names_need_file_sync().
  Result<> sync_name() const;
  Result<> close() { return fd_.close(); }
  void discard();
  /// For one that is never to be published: then not even a crash leaves it behind.
  Result<> give_up_name();

 private:
  Temporary(std::shared_ptr<const Directory> directory, std::string name,
            TemporarySweeper::Registration registration)
      : directory_(std::move(directory)), name_(std::move(name)), registration_(std::move(registration)) {}
  Entry entry() const { return {*directory_, name_}; }

  std::shared_ptr<const Directory> directory_;
  std::string name_;
  TemporarySweeper::Registration registration_;
  Fd fd_;
  FileId id_;
  std::optional<uint32_t> user_;  ///< For whom it was opened, if the export preserves owners.
};

/// Where names_need_file_sync(), makes the changes to the names in `directory` durable, whatever they were:
/// by the first sync of a new file there. Like those changes, that sets the directory's time. Blocks.
Result<> sync_names_through_new_file(const ExportAccess& access, Directory directory);

/// Removes a temporary of the sender's, for whichever of its users that was made. Blocks.
Result<> remove_temporary(const Entry& entry);

}  // namespace penstock::receive
