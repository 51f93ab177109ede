#pragma once

#include <set>

#include "base/mutex.h"
#include "receive/export/lenders.h"

namespace penstock::receive {

/// While it lives, no other thread of this process has one for that file. One mutex for all files would let a
/// frozen file system hold up the others.
class InodeLock {
 public:
  explicit InodeLock(FileId file) : file_(file) {
    const Lock lock(table_.mutex);
    while (table_.locked.contains(file_)) table_.released.wait(table_.mutex);
    table_.locked.insert(file_);
  }
  InodeLock(const InodeLock&) = delete;
  InodeLock& operator=(const InodeLock&) = delete;
  ~InodeLock() {
    const Lock lock(table_.mutex);
    table_.locked.erase(file_);
    table_.released.notify_all();
  }

 private:
  struct Table {
    Mutex mutex;
    Condition released;
    std::set<FileId> locked GUARDED_BY(mutex);
  };
  static Table& table() {
    static Table all;
    return all;
  }

  Table& table_ = table();
  const FileId file_;
};

}  // namespace penstock::receive
