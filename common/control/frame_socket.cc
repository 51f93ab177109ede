#include "common/control/frame_socket.h"

#include <endian.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"

namespace penstock::protocol {
namespace {

struct Head {
  std::array<char, 2> magic;
  uint16_t version;
  uint32_t length;
};
static_assert(sizeof(Head) == 8);
constexpr std::array<char, 2> kMagic = {'P', 'C'};

/// How long a connection may stay in the backlog of a daemon that does not accept.
constexpr timeval kConnectTimeout = {.tv_sec = 30, .tv_usec = 0};

struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(kMaxFrameDescriptors * sizeof(int))> bytes{};
};

void attach(msghdr& message, Ancillary& room, std::span<const Fd> descriptors) {
  message.msg_control = room.bytes.data();
  message.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
  cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
  for (size_t i = 0; i < descriptors.size(); ++i) {
    const int fd = descriptors[i].get();
    std::memcpy(CMSG_DATA(rights) + i * sizeof fd, &fd, sizeof fd);
  }
}

void detach(msghdr& message, std::vector<Fd>& descriptors) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr; part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; at + sizeof(int) <= part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      descriptors.emplace_back(fd);
    }
  }
}

Failure gone() { return fail(kGone, "the control connection was closed"); }

}  // namespace

Result<sockaddr_un> socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return fail(ENOENT, "the socket path is empty");
  if (path.size() >= sizeof address.sun_path) {
    return fail(ENAMETOOLONG, "the socket path {} has {} bytes, and Linux allows {}. Choose a shorter one.",
                printable(path), path.size(), sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

Result<FrameSocket> FrameSocket::connect(const std::string& path) {
  const Result<sockaddr_un> address = socket_address(path);
  if (!address) return fail(Error{kGone, address.error().message});
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return fail_errno("cannot create a socket");
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &kConnectTimeout, sizeof kConnectTimeout);
  while (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    const int code = errno;
    if (code == EINTR) continue;
    return fail(kGone, "no daemon answers at {}: {}. {}", printable(path), errno_text(code),
                code == EACCES ? "Check the permissions of the directories above the socket."
                               : "Start penstockd, or name its socket with --socket or PENSTOCK_SOCKET.");
  }
  ucred peer{};
  socklen_t length = sizeof peer;
  if (is_private_socket(path) &&
      (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != ::geteuid()))
    return fail(kGone, "another user answers at {}", printable(path));
  return FrameSocket(std::move(socket));
}

Result<int> FrameSocket::await(short events, Deadline deadline) {
  pollfd watched{.fd = fd(), .events = events};
  while (true) {
    const Duration left = deadline ? *deadline - steady_time() : Duration();
    const timespec limit = to_timespec(std::max(left, Duration()).count());
    const int ready = ::ppoll(&watched, 1, deadline ? &limit : nullptr, nullptr);
    if (ready > 0) return watched.revents;
    if (ready == 0) return fail(ETIMEDOUT, "the control connection is silent");
    if (errno != EINTR) return fail_errno("cannot wait on the control connection");
  }
}

bool FrameSocket::readable(Duration longest) { return await(POLLIN, after(longest)).has_value(); }

bool FrameSocket::hung_up() { return await(POLLRDHUP, after(Duration())).has_value(); }

Result<> FrameSocket::send(std::string_view body, Deadline deadline, std::span<const Fd> descriptors,
                           const std::function<Result<>()>& on_readable) {
  CHECK(descriptors.size() <= kMaxFrameDescriptors);
  if (body.size() > kMaxFrameBytes)
    return fail(EMSGSIZE, "a control message of {} bytes is too long", body.size());
  const Head head{kMagic, htole16(kVersion), htole32(static_cast<uint32_t>(body.size()))};
  std::string frame(text_of(std::as_bytes(std::span(&head, 1))));
  frame += body;
  for (size_t sent = 0; sent < frame.size();) {
    iovec rest{frame.data() + sent, frame.size() - sent};
    msghdr message{.msg_iov = &rest, .msg_iovlen = 1};
    Ancillary room;
    if (sent == 0 && !descriptors.empty()) attach(message, room, descriptors);
    const ssize_t count = ::sendmsg(fd(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      sent += count;
    } else if (errno == EAGAIN) {
      const int events = TRY(await(on_readable ? POLLIN | POLLOUT : POLLOUT, deadline));
      if (on_readable && (events & POLLIN) != 0) TRY(on_readable());
    } else if (errno == EPIPE || errno == ECONNRESET) {
      return gone();
    } else if (errno == ETOOMANYREFS) {
      return fail(errno, "too many descriptors are on their way to the daemon. Raise `ulimit -n`.");
    } else if (errno != EINTR) {
      return fail_errno("cannot write to the control connection");
    }
  }
  return {};
}

Result<> FrameSocket::fill(MutableBytes out, std::vector<Fd>& descriptors, Deadline deadline) {
  while (!out.empty()) {
    iovec rest{out.data(), out.size()};
    Ancillary room;
    msghdr message{.msg_iov = &rest,
                   .msg_iovlen = 1,
                   .msg_control = room.bytes.data(),
                   .msg_controllen = room.bytes.size()};
    const ssize_t count = ::recvmsg(fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count == 0 || (count < 0 && errno == ECONNRESET)) return gone();
    if (count < 0) {
      if (errno != EAGAIN && errno != EINTR) return fail_errno("cannot read from the control connection");
      TRY(await(POLLIN, deadline));
      continue;
    }
    detach(message, descriptors);
    if (descriptors.size() > kMaxFrameDescriptors) return fail(EBADMSG, "a frame has too many descriptors");
    if ((message.msg_flags & MSG_CTRUNC) != 0) {
      return fail(EMFILE, "the daemon has run out of descriptors. Raise LimitNOFILE in its unit.");
    }
    out = out.subspan(count);
  }
  return {};
}

Result<Frame> FrameSocket::receive(Deadline deadline) {
  Frame frame;
  Head head{};
  TRY(fill(std::as_writable_bytes(std::span(&head, 1)), frame.descriptors, deadline));
  if (head.magic != kMagic) return fail(EBADMSG, "the other end does not speak Penstock's control protocol");
  if (le16toh(head.version) != kVersion) {
    return fail(EPROTONOSUPPORT,
                "control protocol versions {} and {} do not match. Use the client that came with the daemon, "
                "and restart the daemon after an upgrade.",
                le16toh(head.version), kVersion);
  }
  if (le32toh(head.length) > kMaxFrameBytes) {
    return fail(EBADMSG, "a control frame of {} bytes exceeds the limit of {}", le32toh(head.length),
                format_bytes(kMaxFrameBytes));
  }
  frame.body.resize(le32toh(head.length));
  TRY(fill(std::as_writable_bytes(std::span(frame.body)), frame.descriptors, deadline));
  return frame;
}

}  // namespace penstock::protocol
