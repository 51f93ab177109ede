#include "receive/receiver_id.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "base/result.h"
#include "base/text.h"
#include "link/address.h"
#include "receive/export/node_identity.h"
#include "receive/options.h"

namespace penstock::receive {

Result<std::string> derive_receiver_id(const Options& options) {
  struct statx state{};
  if (::statx(AT_FDCWD, options.state_directory.c_str(), 0, STATX_INO | STATX_BTIME, &state) != 0) {
    return fail_errno("cannot examine {}", printable(options.state_directory));
  }
  return hash_on_node({link::to_string(options.listen), options.state_directory, identity_of(state)});
}

}  // namespace penstock::receive
