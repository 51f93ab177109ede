#include "receive/export/node_identity.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "base/digest.h"
#include "base/fd.h"

namespace penstock::receive {

Result<std::string> hash_on_node(std::vector<std::string> marks) {
  std::array<char, 256> host{};
  if (::gethostname(host.data(), host.size() - 1) != 0) return fail_errno("cannot read the host name");
  marks.insert(marks.begin(), {host.data(), read_small_file("/etc/machine-id").value_or("")});
  Hash hash;
  for (const std::string& mark : marks) hash.update(bytes_of(mark + '\0'));
  return std::string(hash.digest().raw());
}

std::string identity_of(const struct statx& directory) {
  const statx_timestamp born =
      (directory.stx_mask & STATX_BTIME) != 0 ? directory.stx_btime : statx_timestamp{};
  return fmt::format("{} {}.{}", directory.stx_ino, born.tv_sec, born.tv_nsec);
}

}  // namespace penstock::receive
