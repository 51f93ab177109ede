#pragma once

// What the request handlers share. Private to this folder.

#include <fuse_lowlevel.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <unordered_map>

#include "fuse/server.h"
#include "spool/file_system.h"

namespace penstock::fuse {

/// The largest write that the kernel sends. As st_blksize it makes cp use it.
constexpr uint32_t kMaxWriteBytes = 1 << 20;

/// The kernel may trust names and attributes this long. Changes made outside the mount invalidate them.
constexpr double kCacheSeconds = 1.0;

/// An open file, and the processes that answer for it.
struct OpenHandle {
  spool::Handle* handle = nullptr;
  spool::Id node = 0;
  bool writable = false;
  pid_t opener = 0;
  pid_t latest_thread = 0;
  std::set<pid_t> writers;
};

struct Session {
  explicit Session(spool::FileSystem& spool) : file_system(spool) {}

  spool::FileSystem& file_system;
  std::atomic<Server*> server = nullptr;

  std::mutex mutex;
  std::unordered_map<uint64_t, OpenHandle> handles;
  uint64_t next_handle = 1;
  std::condition_variable signalled;
  bool initialised = false;
  bool unmounted = false;
  uint64_t barriers_passed = 0;
};

/// One request. It must get exactly one reply, and must not be asked about interruption after that.
class Request final : public spool::Call {
 public:
  explicit Request(fuse_req_t request)
      : request_(request),
        session_(*static_cast<Session*>(fuse_req_userdata(request))),
        context_(*fuse_req_ctx(request)) {}

  Session& session() const { return session_; }
  spool::FileSystem& file_system() const { return session_.file_system; }
  spool::Files& files() const { return session_.file_system.files(); }
  pid_t thread() const { return context_.pid; }

  User user() const override { return {context_.uid, context_.gid}; }
  void step_aside() override { session_.server.load()->step_aside(); }
  bool interrupted() const override {
    return session_.server.load()->stopping() || fuse_req_interrupted(request_) != 0;
  }

  template <class T>
  void reply_errno(const Result<T>& result) const {
    fuse_reply_err(request_, result ? 0 : result.error().code);
  }
  void reply_entry(const Result<spool::Status>& status) const;
  void reply_attributes(const Result<spool::Status>& status) const;

  /// The spool's handle for a request that names one.
  spool::Handle* handle(const fuse_file_info* info) const;

 private:
  fuse_req_t request_;
  Session& session_;
  const fuse_ctx context_;
};

fuse_entry_param entry_of(const spool::Status& status);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);

}  // namespace penstock::fuse
