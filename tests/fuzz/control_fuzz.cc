// Feeds both ends of the control socket: the daemon's, from the frame to the calls on the spool, and the
// client's decoder of replies.

#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "control/exchange.h"
#include "fake_host.h"
#include "library/call.h"

namespace penstock {
namespace {

using protocol::FrameSocket;

/// Replies are read only afterwards, so they must fit the socket's buffer.
constexpr size_t kMaxInputBytes = 4096;

void check_reached_only_legal_paths(testing::FakeMount& mount) {
  for (const std::string& call : mount.calls()) {
    const std::string path = call.substr(call.find(' ') + 1);
    const std::string enclosed = "/" + path + "/";
    CHECK(path.empty() || enclosed.find("//") == std::string::npos);
    CHECK(enclosed.find("/../") == std::string::npos && enclosed.find("/./") == std::string::npos);
    CHECK(path.find('\0') == std::string::npos);
  }
  CHECK(mount.open_handles == 0);
}

void feed_daemon(std::string_view input, bool framed) {
  std::array<int, 2> ends{};
  CHECK(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  FrameSocket client{Fd(ends[0])};
  FrameSocket daemon{Fd(ends[1])};
  CHECK(framed ? client.send(input, {}).has_value() : ::write(client.fd(), input.data(), input.size()) >= 0);
  ::shutdown(client.fd(), SHUT_WR);

  testing::FakeHost host;
  testing::FakeMount& mount = host.all.emplace_back("/m");
  const std::atomic<bool> closing = false;
  control::serve(host, daemon, {}, closing, std::chrono::seconds(1));
  check_reached_only_legal_paths(mount);

  // Whatever was asked, the answer is well formed and has an end.
  protocol::Reply reply;
  while (!reply.last() && reply.error() == 0) {
    const Result<protocol::Frame> frame = client.receive(protocol::after(Duration()));
    CHECK(frame && reply.ParseFromString(frame->body));
  }
}

void feed_client(std::string_view input) {
  protocol::Reply reply;
  if (!reply.ParseFromArray(input.data(), static_cast<int>(input.size()))) return;
  for (const std::string& obstacle : client::from_message(reply.progress()).obstacles) {
    CHECK(obstacle.find_first_of("\n\x1b") == std::string::npos);
  }
  for (const protocol::File& file : reply.files()) {
    try {
      CHECK(!to_string(client::from_message(file).state).empty());
    } catch (const client::Error& error) {
      CHECK(error.code() == EPROTONOSUPPORT);
    }
  }
}

}  // namespace
}  // namespace penstock

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > penstock::kMaxInputBytes) return 0;
  penstock::log::set_level(penstock::log::Level::error);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  penstock::feed_daemon(input, true);
  penstock::feed_daemon(input, false);
  penstock::feed_client(input);
  return 0;
}
