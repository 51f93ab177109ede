#pragma once

#include "base/fd.h"

namespace penstock {

/// A file that lives in memory, with a short range of `fd` as its whole content. If the range is empty, `fd`
/// is not used.
Result<Fd> copy_to_memory(int fd, Extent range);

}  // namespace penstock
