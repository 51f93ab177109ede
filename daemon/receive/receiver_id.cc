#include "receive/receiver_id.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <string>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/text.h"
#include "link/address.h"
#include "receive/options.h"

namespace penstock::receive {

Result<std::string> derive_receiver_id(const Options& options) {
  std::array<char, 256> host{};
  if (::gethostname(host.data(), host.size() - 1) != 0) return fail_errno("cannot read the host name");
  struct statx state{};
  if (::statx(AT_FDCWD, options.state_directory.c_str(), 0, STATX_INO | STATX_BTIME, &state) != 0) {
    return fail_errno("cannot examine {}", printable(options.state_directory));
  }
  if ((state.stx_mask & STATX_BTIME) == 0) state.stx_btime = {};

  // Not the device number, which may change with a reboot.
  const std::array<std::string, 5> marks = {
      host.data(), read_small_file("/etc/machine-id").value_or(""), link::to_string(options.listen),
      options.state_directory,
      fmt::format("{} {}.{}", state.stx_ino, state.stx_btime.tv_sec, state.stx_btime.tv_nsec)};
  Hash hash;
  for (const std::string& mark : marks) hash.update(bytes_of(mark + '\0'));
  return std::string(hash.digest().raw());
}

}  // namespace penstock::receive
