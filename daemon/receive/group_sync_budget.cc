#include "receive/group_sync_budget.h"

#include <unistd.h>

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace penstock::receive {

uint64_t read_dirty_bytes() {
  // Not /proc/meminfo, which in a container may be served by a FUSE daemon.
  const std::string counters = read_small_file("/proc/vmstat").value_or("");
  uint64_t bytes = 0;
  for (const std::string_view label : {"\nnr_dirty ", "\nnr_writeback "}) {
    const size_t at = counters.find(label);
    if (at == std::string::npos) return UINT64_MAX;
    uint64_t pages = 0;
    std::from_chars(counters.data() + at + label.size(), counters.data() + counters.size(), pages);
    bytes += pages * static_cast<uint64_t>(::getpagesize());
  }
  return bytes;
}

}  // namespace penstock::receive
