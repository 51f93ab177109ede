#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/file_hasher.h"
#include "base/result.h"
#include "receive/export/commit.h"
#include "receive/export/export_binding.h"
#include "receive/export/kept_file.h"
#include "receive/export/running_sums.h"
#include "receive/export/temporary.h"
#include "wire/messages.h"

namespace penstock::receive {

/// The temporary or kept file of a stream, with the digests of what it holds. One thread at a time may use
/// it. The calls that return a Result block, and need every write to have finished.
class PartialFile {
 public:
  struct Opened {
    std::unique_ptr<PartialFile> file;  ///< None if the destination has this very file, now durable.
    std::vector<Block> inventory;
    Sums sums;  ///< Without a file: those of the one that is there.
  };

  /// Starts a stream. `earlier` is what is known of the same version, if anything: it is carried on if that
  /// is wanted and safe, and discarded otherwise.
  static Result<Opened> open(const ExportBinding& binding, const wire::Begin& begin,
                             std::unique_ptr<PartialFile> earlier, bool allow_direct);

  explicit PartialFile(Temporary temporary) : temporary_(std::move(temporary)) {}
  explicit PartialFile(KeptFile kept) : kept_(std::move(kept)) {}

  int fd() const { return kept_ ? kept_->fd() : temporary_->fd(); }
  /// Call with each piece that is written to fd(), in order. `hashed` is as for FileHasher.
  void note_written(uint64_t offset, Bytes data, const std::optional<HashedBlock>& hashed = {});

  RunningSums& sums() { return sums_; }

  /// While this holds, only pieces that suit O_DIRECT may be written.
  bool is_direct() const { return direct_; }
  void set_direct(bool direct);

  uint64_t length() const { return length_; }
  Result<> set_length(uint64_t length);
  Result<> clear(Extent range);
  Result<> borrow(const ExportBinding& binding, const wire::Request& request, const wire::Borrow& borrow);

  /// Ends a batch into a kept file: syncs that, and tells what it holds of the batch's blocks and `others`.
  Result<std::vector<Block>> confirm(const ExportBinding& binding, User user, std::vector<uint64_t> others);

  /// Verifies and publishes the file. After a mismatch it may be opened again; otherwise it is used up.
  PendingCommit finish(const ExportBinding& binding, wire::Request request);
  /// A kept file stays.
  void discard();

  /// Notes the file's state before a pause, so that open() can tell whether the digests still hold. Returns
  /// false if it is not worth keeping.
  bool park();

 private:
  static Result<Opened> open_kept(const ExportBinding& binding, const wire::Begin& begin, bool allow_direct);
  static Result<std::unique_ptr<PartialFile>> reopen(const ExportAccess& access,
                                                     const std::shared_ptr<const Directory>& directory,
                                                     const wire::Request& request);
  bool can_continue() const;
  Result<> rehash(const ExportBinding& binding, const wire::Begin& begin);
  Result<> prepare(const wire::Begin& begin);
  Result<> speed_up(const wire::Begin& begin);
  Result<std::vector<Block>> inventory();
  Result<> take_sums(const ExportBinding& binding, PendingCommit& file, const Checksum& content);

  /// One of these.
  std::optional<Temporary> temporary_;
  std::optional<KeptFile> kept_;
  /// For a kept file, it knows only the blocks of this batch.
  FileHasher hasher_;
  RunningSums sums_;
  /// Nobody knows what it held when it was opened. A batch does not wait for that to be read.
  bool is_unread_ = false;
  uint64_t length_ = 0;  ///< Of the temporary, which runs ahead of a growing file.
  bool direct_ = false;
  std::optional<int64_t> parked_ctime_ns_;
};

/// Removes the temporary that an earlier stream may have left beside `drop.path`. Blocks.
Result<> drop_temporary(const ExportBinding& binding, const wire::Drop& drop);

}  // namespace penstock::receive
