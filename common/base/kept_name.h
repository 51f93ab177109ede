#pragma once

#include <cerrno>
#include <cstdint>
#include <string>

namespace penstock {

/// Names a kept file: a hidden file at the receiver that may have the only copy of some blocks, and that goes
/// only on its sender's word.
struct KeptName {
  std::string writer_id;  ///< The one under which it was made. Under any other it is only read.
  uint64_t id = 0;

  bool operator==(const KeptName&) const = default;
};

/// The code of the error that a kept file is missing, or lacks blocks that it was known to have.
constexpr int kKeptFileLost = EIDRM;

}  // namespace penstock
