#pragma once

#include <functional>
#include <string>

#include "base/fd.h"
#include "base/mutex.h"
#include "spool/api/types.h"

struct fuse_session;

namespace penstock::fuse {

/// Makes the kernel drop what it has cached. Thread-safe.
///
/// The kernel first waits for the requests that have those things locked. So the calling thread must hold no
/// lock and must not be the reader, and requests must be served until close() has returned.
class KernelCache {
 public:
  void open(fuse_session* fuse);
  /// Waits for the calls under way. Later ones do nothing.
  void close();

  /// Changed pages of a mapping are written first.
  void drop_pages(spool::Id node, Extent range);

  void drop_name(spool::Id parent, const std::string& text);

  /// Whether so many threads are in here that more might leave none to serve what they wait for.
  bool is_crowded();

 private:
  void notify(const std::function<int(fuse_session*)>& send);

  Mutex mutex_;
  Condition left_;
  fuse_session* fuse_ GUARDED_BY(mutex_) = nullptr;
  size_t inside_ GUARDED_BY(mutex_) = 0;
};

}  // namespace penstock::fuse
