#pragma once

#include <iterator>
#include <list>
#include <utility>

#include "base/mutex.h"
#include "receive/status.h"

namespace penstock::receive {

/// The receiver's status, kept by its loop and read by any thread.
class Stats {
 public:
  using Sender = std::list<LinkedSender>::iterator;

  template <class Change>
  void update(const Change& change) {
    const Lock lock(mutex_);
    change(status_);
  }

  Sender add(LinkedSender sender) {
    const Lock lock(mutex_);
    senders_.push_back(std::move(sender));
    return std::prev(senders_.end());
  }
  void remove(Sender sender) {
    const Lock lock(mutex_);
    senders_.erase(sender);
  }

  ReceiverStatus snapshot() const {
    const Lock lock(mutex_);
    ReceiverStatus status = status_;
    status.senders.assign(senders_.begin(), senders_.end());
    return status;
  }

 private:
  mutable Mutex mutex_;
  ReceiverStatus status_ GUARDED_BY(mutex_);
  std::list<LinkedSender> senders_ GUARDED_BY(mutex_);  ///< Change them only inside update().
};

}  // namespace penstock::receive
