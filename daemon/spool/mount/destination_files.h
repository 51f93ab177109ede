#pragma once

#include "spool/content/handles.h"
#include "spool/mount/file_calls.h"
#include "spool/view/lookups.h"
#include "spool/view/remote_files.h"

namespace penstock::spool {

/// The calls on regular files with view = "destination". It reads foreign files, and brings the ledger to
/// where FileCalls can do all else.
class DestinationFiles final : public Files {
 public:
  struct Parts {
    Ledger& ledger;
    KernelView& kernel;
    Handles& handles;
    ForeignNodes& foreign;
    Overlay& overlay;
    Creations& creations;
    LinkCounts& links;
    Lookups& lookups;
    RemoteFiles& remote;
    FileCalls& own;
  };

  explicit DestinationFiles(const Parts& parts) : parts_(parts) {}

  Result<Handle*> open(Call& call, Id node, int flags) override;
  Result<std::pair<Handle*, NodeStat>> create(Call& call, Id parent, std::string_view text,
                                              uint32_t permissions, int flags) override;
  Result<size_t> read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) override;
  Result<Extent> find_data(Call& call, Handle& handle, uint64_t offset) override;
  Result<> write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                 const std::function<void()>& accepted) override;
  Result<> truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) override;
  Result<> allocate(Call& call, Handle& handle, int mode, Extent range) override;
  Result<> flush(Call& call, Handle& handle, const Closer& closer) override {
    return parts_.own.flush(call, handle, closer);
  }
  Result<> sync(Call& call, Handle& handle) override;
  void release(Call& call, Handle* released) override { parts_.own.release(call, released); }
  void abandon(Call& call, Handle* handle, const std::string& reason) override {
    parts_.own.abandon(call, handle, reason);
  }
  void end_call(Call& call) override { parts_.own.end_call(call); }

  /// Makes `text` free in `parent` for the ledger, and tells the call whether it is blind.
  Result<> prepare_creation(Call& call, Id parent, std::string_view text) EXCLUDES(spool_lock);

 private:
  enum class Use { reading, changing, replacing };

  Result<> prepare(Call& call, Id node, Use use) EXCLUDES(spool_lock);
  Result<> prepare_change(Transaction& tx, const Call& call, const Found& found) REQUIRES(spool_lock);
  Result<std::optional<Fingerprint>> fingerprint_of(const Handle& handle) EXCLUDES(spool_lock);
  Result<> learn_digests(Call& call, const Handle& handle);

  const Parts parts_;
};

}  // namespace penstock::spool
