#include "space_check.h"

#include <cstdint>

#include "spool/api/file_system.h"
#include "story.h"

namespace penstock::simulation {

void check_space(SendingNode& sender) {
  const uint64_t limit = sender.spool_options().limit_bytes;
  if (limit == 0) return;
  const uint64_t counted = sender.spool().file_system().usage().used_bytes;
  const uint64_t taken = sender.data_bytes();
  if (counted > limit || taken > limit + sender.unswept_bytes())
    violation("the spool counts {} bytes and takes {}, with a limit of {}", counted, taken, limit);
}

}  // namespace penstock::simulation
