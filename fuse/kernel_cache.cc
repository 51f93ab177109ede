#include "fuse/kernel_cache.h"

#include <fuse_lowlevel.h>

#include "base/log.h"
#include "base/result.h"

namespace penstock::fuse {
namespace {

/// Well below the number of the server's threads.
constexpr size_t kMostInside = 32;

}  // namespace

void KernelCache::open(fuse_session* fuse) {
  const Lock lock(mutex_);
  fuse_ = fuse;
}

void KernelCache::close() {
  const Lock lock(mutex_);
  fuse_ = nullptr;
  while (inside_ > 0) left_.wait(mutex_);
}

void KernelCache::drop_pages(spool::Id node, Extent range) {
  notify([&](fuse_session* fuse) {
    return fuse_lowlevel_notify_inval_inode(fuse, node, static_cast<off_t>(range.offset),
                                            static_cast<off_t>(range.length));
  });
}

void KernelCache::drop_name(spool::Id parent, const std::string& text) {
  notify([&](fuse_session* fuse) {
    return fuse_lowlevel_notify_inval_entry(fuse, parent, text.c_str(), text.size());
  });
}

bool KernelCache::is_crowded() {
  const Lock lock(mutex_);
  return inside_ >= kMostInside;
}

void KernelCache::notify(const std::function<int(fuse_session*)>& send) {
  Lock lock(mutex_);
  fuse_session* const fuse = fuse_;
  if (fuse == nullptr) return;
  ++inside_;
  lock.unlock();
  const int error = -send(fuse);
  // ENOENT: it has nothing of the kind.
  if (error != 0 && error != ENOENT) log::warning("the kernel did not drop its cache: {}", errno_text(error));
  lock.lock();
  --inside_;
  left_.notify_all();
}

}  // namespace penstock::fuse
