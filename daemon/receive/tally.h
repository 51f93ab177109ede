#pragma once

#include <list>
#include <mutex>

#include "receive/status.h"

namespace penstock::receive {

/// The receiver's status, kept by its loop and read by any thread.
class Tally {
 public:
  using Sender = std::list<SenderStatus>::iterator;

  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(status_);
  }

  Sender add(SenderStatus sender) {
    const std::lock_guard lock(mutex_);
    return senders_.insert(senders_.end(), std::move(sender));
  }
  void remove(Sender sender) {
    const std::lock_guard lock(mutex_);
    senders_.erase(sender);
  }

  Status snapshot() const {
    const std::lock_guard lock(mutex_);
    Status status = status_;
    status.senders.assign(senders_.begin(), senders_.end());
    return status;
  }

 private:
  mutable std::mutex mutex_;
  Status status_;
  std::list<SenderStatus> senders_;  ///< Change them only inside update().
};

}  // namespace penstock::receive
