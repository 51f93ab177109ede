#pragma once

#include <memory>
#include <optional>
#include <string>

#include "spool/api/call.h"
#include "spool/content/block_mover.h"
#include "spool/content/loader.h"
#include "spool/content/open_files.h"
#include "spool/content/space.h"
#include "spool/dispatch/streams.h"
#include "spool/ledger/ledger.h"
#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/store/blobs.h"
#include "spool/store/packs.h"
#include "spool/store/retention.h"
#include "spool/store/space_account.h"

namespace penstock::spool {

/// Changes the content of one open file on behalf of one request, and keeps it locked meanwhile. Every change
/// goes to a draft; a sealed version never changes.
///
/// A draft that begins empty has no file. While it is small and only appended to, it goes into a pack;
/// anything else gives it a file of its own.
class DraftWriter {
 public:
  struct Parts {
    Ledger& ledger;
    Tree& tree;
    Blobs& blobs;
    Packs& packs;
    SpaceAccount& account;
    Retention& retention;
    Planner& planner;
    Streams& streams;
    const OpenFiles& open_files;
    Space& space;
    Loader& loader;
    BlockMover::Parts mover;
  };

  DraftWriter(const Parts& parts, Call& call, std::shared_ptr<OpenFile> file) EXCLUDES(spool_lock)
      : parts_(parts), call_(call), locked_(call, std::move(file)) {}

  DraftWriter(const DraftWriter&) = delete;
  DraftWriter& operator=(const DraftWriter&) = delete;
  ~DraftWriter() { show_space(); }

  const std::optional<Draft>& draft() const { return draft_; }
  Result<> load();
  Result<size_t> read(uint64_t offset, MutableBytes out, ReadPattern& pattern);
  /// As Files::find_data(). It goes by the digests, so a hole is a whole block of zeros, wherever the blocks
  /// are.
  Result<Extent> find_data(Handle& handle, uint64_t offset);
  /// Fetches what only the delivered file has, since that is about to go.
  Result<> bring_home(RemoteBlocks::Wait wait);

  /// Replaces what the file shows by an empty draft, free of doubt.
  Result<> start_empty();

  /// Does all that can refuse a write, and gives the file its new size. write() must follow.
  Result<> prepare_write(uint64_t offset, Bytes data);
  Result<> write(uint64_t offset, Bytes data);

  Result<> truncate(uint64_t size_bytes);
  Result<> punch_hole(Extent range);

  /// The draft, if there is one, will be held. The first reason stays. A live file is held only if it is
  /// damaged.
  void doubt(const std::string& reason);

  /// Makes what the file shows survive a power cut, once the ledger is synced.
  Result<> sync();

  /// Ends the draft: it becomes the sealed version, or is held if it is in doubt.
  Result<> close_draft(Id change_id);

  /// Seals and enqueues what a file has so far, and goes on with a new draft.
  Result<> send_so_far();

  /// Seals the draft that is held, whatever the doubt.
  Result<> seal_held();

 private:
  Result<bool> is_held();
  Result<> read_local(uint64_t offset, MutableBytes out);
  Result<> prepare_origin(Extent change);
  Result<> start_draft(Extent change = {});
  Result<Draft> record_draft(std::optional<Checksum>& checksum, Id new_blob);
  Result<Draft> record_draft_in_new_blob(std::optional<Checksum>& checksum);
  bool can_pack(Extent range) const;
  Result<bool> write_to_pack(Bytes data);
  Result<> give_own_file();
  Result<Fd> copy_out_of_pack();
  Result<> reopen_in_pack(const PackSlot& slot);
  void free_slot(const Draft& draft);
  void note_written(uint64_t offset, Bytes data);
  Result<> make_writable(Extent range, Extent pages = {});
  Result<> reserve_for(Extent range);
  void withdraw(Extent range);
  Result<> unshare();
  Result<> copy_to_new_blob();
  Result<> sync_draft();
  Result<> spoil(const Error& error);
  void show_change(uint64_t size_bytes);
  void show_space() { file_.blob_bytes = draft_ ? draft_->blob_bytes + reserved_bytes_ : 0; }
  void account();
  void send_ahead(Extent written);
  Result<> record_close(std::optional<Checksum> checksum, Id change_id);

  const Parts& parts_;
  Call& call_;
  const LockedContent locked_;
  OpenFile& file_ = locked_.file();
  FileContent& content_ = *locked_;
  std::optional<Draft>& draft_ = content_.draft;
  BlockMover mover_{parts_.mover, call_, locked_};
  uint64_t reserved_bytes_ = 0;
  bool has_written_ = false;  ///< prepare_write() has left write() nothing to do.
};

}  // namespace penstock::spool
