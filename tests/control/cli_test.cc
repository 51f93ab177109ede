// What the command prints of barriers that wait.

#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <string>

#include "served.h"

namespace penstock::testing {
namespace {

class Cli : public Served {
 protected:
  /// Both outputs, and then "exit STATUS". `wrapper` has {} for the command.
  std::string run(const std::string& arguments, const std::string& wrapper = "{}") const {
    const std::string command = fmt::format("'{}' --socket '{}' {}", PENSTOCK_CLI, socket, arguments);
    // NOLINTNEXTLINE(cert-env33-c): the words are the test's own
    FILE* const pipe =
        ::popen(("exec 2>&1 </dev/null; " + fmt::format(fmt::runtime(wrapper), command)).c_str(), "r");
    CHECK(pipe != nullptr);
    std::array<char, 1 << 16> output{};
    const size_t size = std::fread(output.data(), 1, output.size(), pipe);
    const int status = ::pclose(pipe);
    return fmt::format("{}exit {}", std::string_view(output.data(), size), WEXITSTATUS(status));
  }

  const spool::FileReport marker{
      .path = "run/DONE\n", .state = spool::FileState::queued, .cause = "it waits for run/\x1b"};
  const spool::FileReport removal{
      .path = "ckpt-1", .state = spool::FileState::queued, .cause = "its removal waits for ckpt-4/shard1"};
};

TEST_F(Cli, LsShowsWhatAQueuedEntryWaitsFor) {
  mount.files = {marker};
  EXPECT_TRUE(mentions(run("ls"), "/run/DONE\\x0a\n  it waits for run/\\x1b\nexit 0"));
  EXPECT_TRUE(mentions(run("ls --json"), R"("error": "it waits for run/\\x1b")"));
}

TEST_F(Cli, StatusListsBarriersAndSeesNoProblemInThem) {
  host.picture.mounts = {{.path = "/m", .spool = {.waiting = {marker, removal}}}};
  const std::string text = run("status");
  EXPECT_TRUE(mentions(text, "no problems"));
  EXPECT_TRUE(mentions(text,
                       "  waiting  /m/run/DONE\\x0a: it waits for run/\\x1b\n"
                       "  waiting  /m/ckpt-1: its removal waits for ckpt-4/shard1\nexit 0"));
  EXPECT_TRUE(
      mentions(run("status --json", "{} | tr -d ' \\n'"),
               R"("waiting":[{"path":"/m/run/DONE\\x0a","state":"queued","size":0,"done_bytes":0,"error":)"));
}

TEST_F(Cli, WaitNamesTheFirstBarrierOnATerminalAndAllAtItsTimeout) {
  mount.on_poll = [&] { return spool::WaitReport{.remaining = {.files = 3}, .waiting = {marker, removal}}; };
  EXPECT_TRUE(mentions(run("wait --timeout 0"),
                       fmt::format("penstock: {0}/run/DONE\\x0a: it waits for run/\\x1b\n"
                                   "penstock: {0}/ckpt-1: its removal waits for ckpt-4/shard1\nexit 3",
                                   mount.path())));
  EXPECT_TRUE(mentions(run("wait --timeout 1", "TERM=xterm script -qec \"{}\" /dev/null"),
                       "/s  DONE\\x0a: it waits for run/\\x1b\x1b[K"));
}

}  // namespace
}  // namespace penstock::testing
