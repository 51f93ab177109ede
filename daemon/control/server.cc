#include "control/server.h"

#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "control/exchange.h"
#include "spool/api/admin.h"

namespace penstock::control {
namespace {

using namespace std::chrono_literals;

/// Time for each wait to look once more, so that what the drain delivered is still confirmed.
constexpr Duration kFarewell = 2s;

Result<spool::Caller> identify(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return fail_errno("cannot identify the client");
  }
  spool::Caller caller{.user = {.uid = peer.uid, .gid = peer.gid}};
  length = 0;
  // The first call only learns the length.
  while (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, caller.groups.data(), &length) != 0) {
    if (errno != ERANGE) return fail_errno("cannot learn the client's groups");
    caller.groups.resize(length / sizeof(gid_t));
  }
  return caller;
}

Failure in_use(const std::string& path) {
  return fail(EBUSY, "another penstockd serves {}. Stop it, or give this one its own `socket`.",
              printable(path));
}

Result<> remove_stale_socket(const std::string& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) {
    return fail(EEXIST, "{} exists and is not a socket. Move it, or choose another `socket`.",
                printable(path));
  }
  if (protocol::FrameSocket::connect(path)) return in_use(path);  // Its lock file was removed.
  if (::unlink(path.c_str()) != 0) return fail_errno("cannot remove the stale socket {}", printable(path));
  return {};
}

}  // namespace

Result<Fd> bind_socket(const std::string& path) {
  const sockaddr_un address = TRY(protocol::socket_address(path));
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return fail_errno("cannot create the socket {}", printable(path));
  return socket;
}

Result<Fd> lock_file(const std::string& path) {
  Fd file = TRY(open_path(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno == EWOULDBLOCK) return fail(EBUSY, "{} is locked by another process", printable(path));
  return fail_errno("cannot lock {}", printable(path));
}

Result<std::unique_ptr<Server>> Server::bind(const std::string& path, Limits limits) {
  TRY(protocol::socket_address(path));
  if (protocol::is_private_socket(path))
    return std::unique_ptr<Server>(new Server(path, limits, Fd(), TRY(bind_socket(path))));
  TRY(make_directories(std::string(parent_of(path)), 0755));
  Result<Fd> lock = lock_file(path + ".lock");
  if (!lock) return lock.error().code == EBUSY ? in_use(path) : fail(lock.error());
  TRY(remove_stale_socket(path));

  Fd listener = TRY(bind_socket(path));
  if (::chmod(path.c_str(), 0666) != 0) {
    return fail_errno("cannot create the socket {}", printable(path));
  }
  return std::unique_ptr<Server>(new Server(path, limits, std::move(*lock), std::move(listener)));
}

Server::Server(std::string path, Limits limits, Fd lock, Fd listener)
    : path_(std::move(path)), limits_(limits), lock_(std::move(lock)), listener_(std::move(listener)) {}

Result<> Server::start(Host& host) {
  if (::listen(listener_.get(), SOMAXCONN) != 0) return fail_errno("cannot listen at {}", printable(path_));
  acceptor_ = std::thread([this, &host] { accept_all(host); });
  return {};
}

Server::~Server() {
  ::unlink(path_.c_str());
  closing_ = true;
  ::shutdown(listener_.get(), SHUT_RDWR);
  if (acceptor_.joinable()) acceptor_.join();

  Lock lock(mutex_);
  shut_down_all(SHUT_RD);
  const auto is_served = [](const Connection& one) { return one.socket.has_value(); };
  const Instant deadline = steady_time() + kFarewell;
  while (std::ranges::any_of(connections_, is_served) && steady_time() < deadline) {
    changed_.wait_until(mutex_, deadline);
  }
  shut_down_all(SHUT_RDWR);
  std::list<Connection> ending;
  ending.splice(ending.end(), connections_);  // Their threads keep references to them.
  lock.unlock();
  for (Connection& connection : ending) connection.thread.join();
}

void Server::shut_down_all(int how) {
  for (const Connection& connection : connections_) {
    if (connection.socket) ::shutdown(connection.socket->fd(), how);
  }
}

void Server::accept_all(Host& host) {
  name_this_thread("control");
  bool failing = false;
  while (!closing_) {
    Fd accepted(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (accepted) {
      failing = false;
      spares_.refill();
      admit(host, protocol::FrameSocket(std::move(accepted)));
      spares_.refill();
    } else if (const int code = errno; !closing_ && code != EINTR && code != ECONNABORTED) {
      if ((code == EMFILE || code == ENFILE) && spares_.release_one()) continue;
      if (!std::exchange(failing, true)) log::warning("cannot accept control clients: {}", errno_text(code));
      std::this_thread::sleep_for(100ms);
    }
  }
}

void Server::reap() {
  connections_.remove_if([](Connection& connection) {
    if (!connection.socket && connection.thread.joinable()) connection.thread.join();
    return !connection.socket;
  });
}

Result<> Server::check_room(uint32_t uid) const {
  const bool administrator = spool::is_administrator(uid);
  size_t alike = 0;
  size_t own = 0;
  for (const Connection& connection : connections_) {
    alike += spool::is_administrator(connection.uid) == administrator ? 1 : 0;
    own += connection.uid == uid ? 1 : 0;
  }
  if (administrator ? alike < limits_.administrators
                    : alike < limits_.clients && own < limits_.clients_per_user) {
    return {};
  }
  return fail(protocol::kGone,
              "the daemon is serving too many commands, {} of them yours. Try again when some have ended.",
              own);
}

void Server::admit(Host& host, protocol::FrameSocket socket) {
  Result<spool::Caller> caller = identify(socket.fd());
  if (caller && protocol::is_private_socket(path_) && caller->user.uid != ::geteuid())
    caller = fail(EPERM, "this socket is another user's");
  if (!caller) {
    refuse(socket, caller.error());
    return;
  }
  // The last one is for telling the clients that come next, who would otherwise hang behind a few long waits.
  if (spares_.empty()) {
    refuse(socket,
           {protocol::kGone, "the daemon has run out of descriptors. Raise LimitNOFILE in its unit."});
    return;
  }
  const Lock lock(mutex_);
  reap();
  if (const Result<> room = check_room(caller->user.uid); !room) {
    refuse(socket, room.error());
    return;
  }

  Connection& connection = connections_.emplace_back(caller->user.uid, std::move(socket));
  try {
    connection.thread = std::thread([this, &host, &connection, caller = std::move(*caller)] {
      serve(host, *connection.socket, caller, closing_, limits_.request_timeout);
      const Lock ending(mutex_);
      connection.socket.reset();
      spares_.refill();
      changed_.notify_all();
    });
  } catch (const std::system_error& error) {
    refuse(*connection.socket,
           {protocol::kGone, fmt::format("the daemon cannot start a thread: {}", error.what())});
    connections_.pop_back();
  }
}

}  // namespace penstock::control
