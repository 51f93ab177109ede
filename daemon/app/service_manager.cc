#include "app/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>
#include <string>

#include "base/fd.h"
#include "common/control/frame_socket.h"

namespace penstock {

bool notify_service_manager(std::string_view state) {
  const char* const variable = ::secure_getenv("NOTIFY_SOCKET");
  std::string path = variable == nullptr ? "" : variable;
  if (path.empty()) return false;
  if (path.front() == '@') path.front() = '\0';  // An abstract name.
  const Result<sockaddr_un> address = protocol::socket_address(path);
  if (!address) return false;
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::sendto(socket.get(), state.data(), state.size(), MSG_NOSIGNAL,
                  reinterpret_cast<const sockaddr*>(&*address), length) >= 0;
}

}  // namespace penstock
