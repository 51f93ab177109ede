#pragma once

// What Linux has gained since 4.18, whose headers RHEL 8 and the portable packages are built with. The
// running kernel may lack any of it, so each caller has another way.

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace penstock::linux_abi {

constexpr int kMadvisePopulateWrite = 23;  ///< Linux 5.14
constexpr int kMadviseCollapse = 25;       ///< Linux 6.1

/// Linux 5.6. Calls this recent have one number on all architectures but Alpha and MIPS.
constexpr long kOpenat2 = 437;
constexpr uint64_t kResolveNoSymlinks = 0x04;
constexpr uint64_t kResolveBeneath = 0x08;
struct OpenHow {
  uint64_t flags = 0;
  uint64_t mode = 0;
  uint64_t resolve = 0;
};

/// Linux 5.8
constexpr uint64_t kStatxAttributeMountRoot = 0x2000;
constexpr uint32_t kStatxMountId = 0x1000;
inline uint64_t mount_id_in(const struct statx& status) {
  constexpr size_t kOffset = offsetof(struct statx, stx_dev_minor) + sizeof status.stx_dev_minor;
  uint64_t id = 0;
  std::memcpy(&id, reinterpret_cast<const char*>(&status) + kOffset, sizeof id);
  return id;
}

}  // namespace penstock::linux_abi
