#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "disk/engine.h"
#include "link/address.h"
#include "link/key.h"
#include "link/settings.h"
#include "receive/export/export_options.h"

namespace penstock::receive {

struct Options {
  link::Address listen;
  link::Settings link;
  std::vector<link::Key> keys;
  std::vector<ExportOptions> exports;
  /// Holds the records of each export's mount and temporaries. Created if it is missing.
  std::string state_directory;

  disk::Method disk = disk::Method::io_uring;
  /// Write large files with O_DIRECT where the file system allows it.
  bool direct_io = true;
  /// How many syncs may wait at once.
  size_t commit_threads = 32;
  /// Tells how much a sync of a whole file system might have to wait for; see GroupSyncBudget. If it is
  /// empty, Receiver::start() asks the kernel, and Receiver::attach() counts nothing, so that runs are
  /// repeatable.
  std::function<uint64_t()> dirty_bytes;
  /// How long a busy link keeps its window while other senders wait for one.
  Duration time_slice = std::chrono::seconds(5);
  /// A temporary that has not changed for this long is abandoned, and is removed.
  Duration temporary_lifetime = std::chrono::hours(24);
};

}  // namespace penstock::receive
