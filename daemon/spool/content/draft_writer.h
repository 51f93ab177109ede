#pragma once

#include "spool/core.h"

namespace penstock::spool {

/// Changes the content of one open file on behalf of one request, holding the file's content lock.
/// Every change goes to a draft; a sealed version never changes.
class DraftWriter {
 public:
  DraftWriter(Core& core, Call& call, std::shared_ptr<OpenFile> file);

  /// Replaces what the file shows by an empty draft, free of doubt.
  Result<> start_empty();

  /// Does all that can refuse a write, and gives the file its new size. write() must follow.
  Result<> prepare_write(Extent range);
  Result<> write(uint64_t offset, Bytes data);

  Result<> resize(uint64_t size_bytes);
  Result<> punch_hole(Extent range);

  /// The draft, if there is one, will be held. The first reason stays.
  void doubt(const std::string& reason);

  /// Makes what the file shows survive a power cut, once the ledger is synced.
  Result<> sync();

  /// Ends the draft: it becomes the sealed version, or is held if it is in doubt.
  Result<> close_draft(Id since);

  /// Seals the draft that is held, whatever the doubt.
  Result<> seal_held();

  Result<size_t> read(uint64_t offset, MutableBytes out);
  OpenFile& file() { return *file_; }

 private:
  Result<> start_draft();
  Result<> make_writable(Extent range);
  Result<> unshare();
  Result<> copy_to_new_blob();
  Result<> sync_draft();
  Result<> spoil(const Error& error);
  void show_change(uint64_t size_bytes);
  void account();
  void feed_preview(Extent written);
  Result<> record_close(const std::optional<Checksum>& checksum, Id since);

  Core& core_;
  Call& call_;
  const std::shared_ptr<OpenFile> file_;
  std::unique_lock<std::mutex> lock_;
  std::optional<Draft>& draft_;
  uint64_t reserved_bytes_ = 0;
};

}  // namespace penstock::spool
