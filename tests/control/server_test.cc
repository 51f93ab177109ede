#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/fd.h"
#include "common/control/control.pb.h"
#include "common/control/frame_socket.h"
#include "served.h"
#include "spool/api/admin.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;
using protocol::FrameSocket;
using protocol::Reply;
using protocol::Request;

Reply next_reply(FrameSocket& connection) {
  Reply reply;
  EXPECT_TRUE(reply.ParseFromString(must(connection.receive(protocol::after(60s))).body));
  return reply;
}

class ControlSocket : public Served {
 protected:
  ControlSocket() : Served({.administrators = 8}) {}

  Reply answer_to_bytes(std::string_view bytes) {
    FrameSocket connection = must(FrameSocket::connect(socket));
    EXPECT_EQ(::write(connection.fd(), bytes.data(), bytes.size()), static_cast<ssize_t>(bytes.size()));
    return next_reply(connection);
  }

  Reply answer_to(Request::Command command, const std::vector<std::string>& paths,
                  std::span<const Fd> files = {}) {
    Request request;
    request.set_command(command);
    for (const std::string& path : paths) request.add_paths(path);
    FrameSocket connection = must(FrameSocket::connect(socket));
    must(connection.send(request.SerializeAsString(), {}, files));
    return next_reply(connection);
  }

  std::string why_put_fails(const std::string& source, int flags) {
    const Fd file = must(open_path(source, flags));
    const Reply reply = answer_to(Request::PUT, {in_mount("f")}, {&file, 1});
    return reply.failures_size() == 1 ? reply.failures(0).cause() : "(it did not fail)";
  }
};

TEST_F(ControlSocket, IsOpenToEveryUserAndKnowsWhoCalls) {
  struct stat status{};
  ASSERT_EQ(::stat(socket.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0666U);

  daemon.retry();
  std::vector<gid_t> groups(::getgroups(0, nullptr));
  ASSERT_GE(::getgroups(static_cast<int>(groups.size()), groups.data()), 0);
  EXPECT_EQ(mount.last_caller().user.uid, ::geteuid());
  EXPECT_EQ(mount.last_caller().user.gid, ::getegid());
  EXPECT_EQ(mount.last_caller().groups, groups);
}

TEST_F(ControlSocket, ASecondDaemonIsRefusedAndTheFirstGoesOn) {
  EXPECT_EQ(code_of(control::Server::bind(socket)), EBUSY);
  ASSERT_EQ(::unlink((socket + ".lock").c_str()), 0);
  EXPECT_EQ(code_of(control::Server::bind(socket)), EBUSY);
  EXPECT_EQ(daemon.mounts().size(), 2U);
}

TEST_F(ControlSocket, AStaleSocketIsReplacedButNoOtherFile) {
  const std::string stale = root + "/stale";
  const sockaddr_un address = must(protocol::socket_address(stale));
  ASSERT_EQ(::bind(Fd(::socket(AF_UNIX, SOCK_STREAM, 0)).get(), reinterpret_cast<const sockaddr*>(&address),
                   sizeof address),
            0);
  EXPECT_EQ(code_of(control::Server::bind(stale)), 0);

  write_file(root + "/precious", "data");
  EXPECT_EQ(code_of(control::Server::bind(root + "/precious")), EEXIST);
  EXPECT_EQ(read_file(root + "/precious"), "data");
}

TEST_F(ControlSocket, AnswersOnlyOnceStarted) {
  const auto bound = must(control::Server::bind(root + "/early"));
  EXPECT_THROW(client::Client(root + "/early").mounts(), client::Unreachable);
}

TEST_F(ControlSocket, ALongPathIsAClearError) {
  const std::string path = root + '/' + std::string(120, 'x');
  EXPECT_EQ(code_of(control::Server::bind(path)), ENAMETOOLONG);
  EXPECT_TRUE(mentions(complaint_of([&] { client::Client(path).mounts(); }), "shorter"));
}

TEST_F(ControlSocket, BadFramesCostOnlyTheirConnection) {
  using namespace std::string_view_literals;
  EXPECT_EQ(answer_to_bytes("GET / HTTP/1.1\r\n").error(), EBADMSG);
  EXPECT_EQ(answer_to_bytes("PC\2\0\0\0\0\0"sv).error(), EPROTONOSUPPORT);
  EXPECT_EQ(answer_to_bytes("PC\1\0\xff\xff\xff\xff"sv).error(), EBADMSG);
  EXPECT_EQ(answer_to_bytes("PC\1\0\2\0\0\0\xff\xff"sv).error(), EBADMSG);
  EXPECT_EQ(answer_to_bytes("PC\1\0\2\0\0\0\x08\x63"sv).error(), ENOSYS);
  EXPECT_EQ(daemon.mounts().size(), 2U);
}

// These bytes are what release 0.1 sends for `penstock wait --timeout 1`.
TEST_F(ControlSocket, ARecordedRequestIsStillUnderstood) {
  using namespace std::string_view_literals;
  EXPECT_EQ(answer_to_bytes("PC\1\0\5\0\0\0\x08\x04\x18\xe8\x07"sv).SerializeAsString(),
            "\x08\x01\x3a\0\x48\x01"sv);
}

TEST_F(ControlSocket, PathsMustBeCanonical) {
  for (const std::string& path : {in_mount("../x"), in_mount("a//b"), in_mount("a/"), in_mount("."),
                                  std::string("a"), std::string(), in_mount(std::string("a\0b", 3))}) {
    EXPECT_EQ(answer_to(Request::DISCARD, {path}).error(), EINVAL) << path;
  }
  EXPECT_EQ(answer_to(Request::DISCARD, {}).error(), EINVAL);
  EXPECT_EQ(mount.calls(), Calls());
}

TEST_F(ControlSocket, APutNeedsARegularFileOpenForReadingOutsideTheMounts) {
  write_file(root + "/source", "data");
  EXPECT_TRUE(mentions(why_put_fails(root + "/source", O_PATH), "not open for reading"));
  EXPECT_TRUE(mentions(why_put_fails(root + "/source", O_WRONLY), "not open for reading"));
  EXPECT_TRUE(mentions(why_put_fails(root, O_RDONLY), "not a regular file"));
  EXPECT_EQ(answer_to(Request::PUT, {in_mount("f")}).error(), EBADMSG);

  struct stat status{};
  ASSERT_EQ(::stat(root.c_str(), &status), 0);
  other.device_number = status.st_dev;
  EXPECT_TRUE(mentions(why_put_fails(root + "/source", O_RDONLY), "in a mount already"));
  EXPECT_EQ(std::ranges::count(mount.calls(), "put f"), 0);
}

TEST_F(ControlSocket, ClientsAreBoundedAndMakeRoomWhenTheyLeave) {
  std::vector<FrameSocket> idle;
  idle.reserve(8);
  for (int i = 0; i < 8; ++i) idle.push_back(must(FrameSocket::connect(socket)));
  EXPECT_TRUE(mentions(complaint_of([&] { daemon.mounts(); }), "too many commands"));
  idle.pop_back();
  EXPECT_TRUE(comes_true([&] { return complaint_of([&] { daemon.mounts(); }) == "(it succeeded)"; }));
}

TEST_F(ControlSocket, ASilentClientIsDropped) {
  const auto strict = must(control::Server::bind(root + "/strict", {.request_timeout = 20ms}));
  must(strict->start(host));
  FrameSocket connection = must(FrameSocket::connect(root + "/strict"));
  EXPECT_EQ(next_reply(connection).error(), ETIMEDOUT);
  EXPECT_EQ(code_of(connection.receive(protocol::after(60s))), protocol::kGone);
}

TEST_F(ControlSocket, AWaitEndsWithItsClient) {
  mount.on_poll = [] { return spool::WaitReport(); };
  EXPECT_FALSE(answer_to(Request::WAIT, {}).last());
  EXPECT_TRUE(comes_true([&] { return mount.open_handles == 0; }));
}

TEST_F(ControlSocket, StoppingNeverEndsAWaitWithSuccess) {
  mount.on_poll = [] { return spool::WaitReport(); };
  auto waited = std::async(std::launch::async, [&] { return daemon.wait(); });
  ASSERT_TRUE(comes_true([&] { return mount.open_handles == 1; }));
  server.reset();
  EXPECT_THROW(std::ignore = waited.get(), client::Unreachable);
  EXPECT_NE(::access(socket.c_str(), F_OK), 0);
}

}  // namespace
}  // namespace penstock::testing
