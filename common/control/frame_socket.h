#pragma once

#include <sys/un.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace penstock::protocol {

constexpr uint16_t kVersion = 1;
constexpr size_t kMaxFrameBytes = 256 * kKiB;
/// Long lists are cut into frames of about this size, which leaves room for the entry that crosses the line.
constexpr size_t kFullFrameBytes = 64 * kKiB;
constexpr size_t kMaxFrameDescriptors = 64;
/// Puts that the daemon has not yet taken from a connection. The kernel refuses a user more descriptors on
/// their way than `ulimit -n`, which is often 1024.
constexpr size_t kMaxPutsOnTheirWay = 512;
/// The daemon takes no more while this many are unanswered: enough to keep each stage up to the commit busy.
constexpr size_t kMaxPutsOut = 2048;

/// The ranges that one connection of a get may have unanswered, and the size of its memory.
constexpr size_t kMaxRangesOut = 16;
constexpr size_t kMaxGetMemoryBytes = 256 * kMiB;
/// The requests that one connection of a comparison may have unanswered.
constexpr size_t kMaxComparisonsOut = 4;

constexpr const char* kDefaultSocket = "/run/penstock/control.sock";

/// The `code` of an Error when the other end has gone or is not there.
constexpr int kGone = EHOSTDOWN;

/// No value: no limit.
using Deadline = std::optional<Instant>;
inline Instant after(Duration duration) { return steady_time() + duration; }
inline bool has_passed(Deadline deadline) { return deadline && steady_time() >= *deadline; }

/// Whether `path` names no file, but a socket in the abstract namespace. Anybody may take or call such a
/// name, so both ends insist on their own user.
inline bool is_private_socket(const std::string& path) { return path.starts_with('\0'); }

/// Fails with ENAMETOOLONG for a path that does not fit.
Result<sockaddr_un> socket_address(const std::string& path);

/// Raises the process's soft limit to its hard one. The descriptors of a put count against the client's limit
/// while they are on their way, and against the daemon's until they are delivered.
void raise_descriptor_limit();

struct Frame {
  std::string body;
  std::vector<Fd> descriptors;
};

/// Frames on a connected Unix stream socket: "PC", the version in 2 bytes and the body's length in 4, both
/// little-endian, then the body. Descriptors travel with the first byte. For one thread.
///
/// Errors: kGone, ETIMEDOUT at the deadline, EPROTONOSUPPORT for another version, EBADMSG for a bad frame.
/// After any of them the stream is out of step and must be dropped.
class FrameSocket {
 public:
  explicit FrameSocket(Fd socket) : socket_(std::move(socket)) {}
  /// Fails with kGone, and a message that says why, if nothing listens at `path`.
  static Result<FrameSocket> connect(const std::string& path);

  /// While the socket is full, `on_readable`, if given, is called to take incoming frames, so that two ends
  /// that both write cannot block each other.
  Result<> send(std::string_view body, Deadline deadline, std::span<const Fd> descriptors = {},
                const std::function<Result<>()>& on_readable = {});
  Result<Frame> receive(Deadline deadline);

  /// Whether a frame has begun to arrive, or the other end has gone, within `longest`.
  bool readable(Duration longest);

  /// Whether the other end will send no more.
  bool hung_up();

  int fd() const { return socket_.get(); }

 private:
  Result<> fill(MutableBytes out, std::vector<Fd>& descriptors, Deadline deadline);
  Result<int> await(short events, Deadline deadline);

  Fd socket_;
};

}  // namespace penstock::protocol
