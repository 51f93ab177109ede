#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "spool/admin/delivery_wait.h"
#include "spool/api/file_system.h"
#include "spool/api/options.h"
#include "spool/content/call_waiter.h"
#include "spool/content/handles.h"
#include "spool/ledger/ledger.h"
#include "spool/names/kernel_view.h"

namespace penstock::spool {

/// The mount's calls on regular files.
class FileCalls final : public Files {
 public:
  struct Parts {
    const Options& options;
    Ledger& ledger;
    Tree& tree;
    KernelView& kernel;
    Blobs& blobs;
    const SpaceAccount& account;
    Planner& planner;
    const Space& space;
    const RemoteBlocks& remote;
    const OpenFiles& open_files;
    CallWaiter& waiter;
    Handles& handles;
    DeliveryWait::Parts waits;
  };

  explicit FileCalls(const Parts& parts) : parts_(parts) {}

  Result<Handle*> open(Call& call, Id node, int flags) override;
  Result<std::pair<Handle*, NodeStat>> create(Call& call, Id parent, std::string_view text,
                                              uint32_t permissions, int flags) override;
  Result<size_t> read(Call& call, Handle& handle, uint64_t offset, MutableBytes out) override;
  Result<> write(Call& call, Handle& handle, uint64_t offset, Bytes data,
                 const std::function<void()>& accepted) override;
  Result<Extent> find_data(Call& call, Handle& handle, uint64_t offset) override;
  Result<> truncate(Call& call, Id node, Handle* handle, uint64_t size_bytes) override;
  Result<> allocate(Call& call, Handle& handle, int mode, Extent range) override;
  Result<> flush(Call& call, Handle& handle, const Closer& closer) override;
  Result<> sync(Call& call, Handle& handle) override;
  void release(Call& call, Handle* released) override;
  void abandon(Call& call, Handle* handle, const std::string& reason) override;
  void end_call(Call& call) override;

  /// As open() for reading, but with all that only the delivered file has brought into the spool.
  Result<Handle*> open_at_home(Call& call, Id node, RemoteBlocks::Wait wait);

 private:
  /// The handle that an earlier run of the call left, or a new one.
  Result<Handle*> resume_or_open(Call& call, Id node, Handles::Access access);
  void release_or_bookmark(Call& call, Handle* handle, const Result<>& result);
  void release_bookmarked(Call& call);
  Result<> await_other_readers(Call& call, Id node);
  Result<Handle*> open_and(Call& call, Id node, Handles::Access access,
                           const std::function<Result<>(Handle&)>& make_ready);
  Result<> prepare(Call& call, Handle& handle, int flags);
  Result<> drop_privileges(const Call& call, OpenFile& file) EXCLUDES(spool_lock);
  Result<bool> close_needs_delivery(Call& call, Handle& handle, const Closer& closer);
  Result<> deliver(Call& call, const Handle& handle);

  const Parts parts_;
};

}  // namespace penstock::spool
