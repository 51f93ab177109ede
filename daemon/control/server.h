#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/fd.h"
#include "base/mutex.h"
#include "base/result.h"
#include "common/control/frame_socket.h"
#include "control/host.h"
#include "control/spare_descriptors.h"

namespace penstock::control {

/// Takes an exclusive lock on `path`, creating the file. The lock ends with the descriptor or the process.
/// Fails with EBUSY if it is taken.
Result<Fd> lock_file(const std::string& path);

/// A stream socket with this name. Fails with EADDRINUSE if that is taken.
Result<Fd> bind_socket(const std::string& path);

struct Limits {
  size_t clients = 512;           ///< For all ordinary users together.
  size_t clients_per_user = 128;  ///< Enough for each task of a job to run its own `wait`.
  size_t administrators = 256;    ///< Counted apart, so that users cannot lock them out.
  Duration request_timeout = std::chrono::seconds(10);
};

/// The control socket. Every local user may connect, unless it is private; each connection gets a thread, and
/// the credentials that the kernel gives for it decide what it may see.
class Server {
 public:
  /// Takes the socket's name, but refuses connections until start(). A socket that a dead daemon left is
  /// replaced; a living daemon's is the error EBUSY, and is not touched.
  static Result<std::unique_ptr<Server>> bind(const std::string& path, Limits limits = {});

  /// Tells the clients that still wait that the daemon has stopped, and removes the socket.
  ~Server();

  /// `host` must outlive the server.
  Result<> start(Host& host);

 private:
  struct Connection {
    uint32_t uid = 0;
    std::optional<protocol::FrameSocket> socket;  ///< Empty once its thread is ending.
    std::thread thread;
  };

  Server(std::string path, Limits limits, Fd lock, Fd listener);
  void accept_all(Host& host);
  void admit(Host& host, protocol::FrameSocket socket);
  Result<> check_room(uint32_t uid) const REQUIRES(mutex_);
  void reap() REQUIRES(mutex_);
  void shut_down_all(int how) REQUIRES(mutex_);

  const std::string path_;
  const Limits limits_;
  const Fd lock_;
  const Fd listener_;
  SpareDescriptors spares_;
  std::atomic<bool> closing_ = false;
  Mutex mutex_;
  Condition changed_;
  std::list<Connection> connections_ GUARDED_BY(mutex_);
  std::thread acceptor_;
};

}  // namespace penstock::control
