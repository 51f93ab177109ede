#pragma once

// What the request handlers share. Private to this folder.

#include <fuse_lowlevel.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "base/attributes.h"
#include "base/mutex.h"
#include "base/result.h"
#include "base/task.h"
#include "fuse/kernel_cache.h"
#include "fuse/server.h"
#include "spool/api/file_system.h"

namespace penstock::fuse {

/// The largest write that the kernel sends. As st_blksize it makes cp use it.
constexpr uint32_t kMaxWriteBytes = 1 << 20;

/// The kernel may trust names and attributes this long. Changes made outside the mount invalidate them.
constexpr double kCacheSeconds = 1.0;

/// An open file, and the processes that answer for it.
struct OpenHandle {
  spool::Handle* handle = nullptr;
  spool::Id node = 0;
  bool readable = false;
  bool writable = false;
  bool direct = false;  ///< Its writes bypass the page cache.
  pid_t opener = 0;
  pid_t latest_thread = 0;
  std::set<pid_t> writers;
  Extent read_in_order;  ///< The latest reads that have followed each other.
};

/// The handles through which a file's cached pages can be seen. Without one they do not matter: the kernel
/// drops them at the next open.
struct Readers {
  size_t count = 0;
  size_t writable = 0;  ///< These can change pages through a mapping.
};

struct MountState {
  explicit MountState(spool::FileSystem& spool) : file_system(spool) {}

  spool::FileSystem& file_system;
  std::atomic<Server*> server = nullptr;
  const std::shared_ptr<KernelCache> cache = std::make_shared<KernelCache>();

  Mutex mutex;
  std::unordered_map<uint64_t, OpenHandle> handles GUARDED_BY(mutex);
  std::unordered_map<spool::Id, Readers> readers GUARDED_BY(mutex);
  std::unordered_map<uint64_t, std::unique_ptr<spool::Listing>> listings GUARDED_BY(mutex);
  uint64_t next_handle GUARDED_BY(mutex) = 1;
  Condition signalled;
  bool initialised GUARDED_BY(mutex) = false;
  bool unmounted GUARDED_BY(mutex) = false;
  uint64_t echoes_asked GUARDED_BY(mutex) = 0;
  uint64_t echoes_heard GUARDED_BY(mutex) = 0;
};

/// One request. It must get exactly one reply, and must not be asked whether it is wanted after that.
class Request final : public spool::Call {
 public:
  explicit Request(fuse_req_t request)
      : request_(request),
        state_(*static_cast<MountState*>(fuse_req_userdata(request))),
        context_(*fuse_req_ctx(request)) {}

  fuse_req_t raw() const { return request_; }
  MountState& state() const { return state_; }
  spool::FileSystem& file_system() const { return state_.file_system; }
  spool::Files& files() const { return state_.file_system.files(); }
  pid_t thread() const override { return context_.pid; }

  User user() const override { return {context_.uid, context_.gid}; }
  uint32_t umask() const override { return context_.umask; }
  void step_aside() override { state_.server.load()->step_aside(); }
  Result<> check_wanted() override;
  bool can_park() const override { return true; }
  std::function<void()> waker() const override;

  /// Instead of a reply: the request is to run again later. Only under serve().
  void wait() { waits_ = true; }
  /// Ends a run, and returns whether it was the last.
  bool end_run();

  /// These take spool::kNotYet for a call to wait().
  template <class T>
  void reply_errno(const Result<T>& result) {
    if (result) {
      fuse_reply_err(request_, 0);
    } else {
      reply_error(result.error());
    }
  }
  void reply_entry(const Result<spool::NodeStat>& status);
  void reply_attributes(const Result<spool::NodeStat>& status);

  /// The spool's handle for a request that names one.
  spool::Handle* handle(const fuse_file_info* info) const;

 private:
  void reply_error(const Error& error);

  fuse_req_t request_;
  MountState& state_;
  const fuse_ctx context_;
  bool waits_ = false;
  bool killed_ = false;
};

void park(Request request, Callback<void(Request&)> handler);

/// What an argument becomes when it has to outlive the reader's buffer.
template <class T>
using Owned = std::conditional_t<std::is_same_v<T, std::string_view>, std::string, T>;

/// Runs the handler of a request that may have to wait, until it replies. Only if it waits are the arguments
/// copied; pass names and data as string_view.
template <class... Args>
void serve(fuse_req_t req, void (*handler)(Request&, Args...), std::type_identity_t<Args>... args) {
  static_assert((!std::is_pointer_v<Args> && ...), "a pointer into the request would dangle");
  Request request(req);
  handler(request, args...);
  if (request.end_run()) return;
  park(std::move(request),
       [handler, ... kept = Owned<Args>(args)](Request& again) { handler(again, kept...); });
}

fuse_entry_param entry_of(const spool::NodeStat& status);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);

}  // namespace penstock::fuse
