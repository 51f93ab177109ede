#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/attributes.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "control/host.h"
#include "putting.h"
#include "served.h"
#include "spool/api/admin.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;
using spool::FileState;

using Waiting = Served;
using Commands = Served;

TEST_F(Waiting, EveryMountAwaitsItsClosesAndBeginsBeforeAnyIsPolled) {
  mount.on_poll = [&] {
    EXPECT_EQ(other.calls(), (Calls{"await_closes", "wait "}));
    return spool::WaitReport{.finished = true};
  };
  EXPECT_TRUE(daemon.wait().delivered());
  EXPECT_EQ(mount.calls(), (Calls{"await_closes", "wait "}));
}

TEST_F(Waiting, AFailureOrAPowerCutInAnyMountIsNotDelivery) {
  other.on_poll = [] {
    return spool::WaitReport{.finished = true,
                             .failure_count = 3,
                             .failures = {{.path = "a\xff", .state = FileState::held, .cause = "killed"}},
                             .open = {{.path = "log", .state = FileState::writing}}};
  };
  const client::WaitResult result = daemon.wait();
  EXPECT_FALSE(result.delivered());
  EXPECT_EQ(result.failure_count, 3U);
  ASSERT_EQ(result.failures.size(), 1U);
  EXPECT_EQ(result.failures[0].path, other.path() + "/a\xff");
  EXPECT_EQ(result.failures[0].state, client::State::held);
  EXPECT_EQ(result.failures[0].cause, "killed");
  EXPECT_EQ(result.open.size(), 1U);
  EXPECT_TRUE(daemon.wait({mount.path()}).delivered());

  other.on_poll = [] { return spool::WaitReport{.finished = true, .missing_since_ns = 7}; };
  EXPECT_FALSE(daemon.wait().delivered());
}

TEST_F(Waiting, ATimeoutSaysWhatIsLeftAndWhy) {
  other.on_poll = [] { return spool::WaitReport{.remaining = {.files = 2, .bytes = 99}}; };
  other.obstacle_list = {"the peer is away"};
  for (const auto timeout : {0ms, 30ms}) {
    const client::WaitResult result = daemon.wait({}, {.timeout = timeout});
    EXPECT_TRUE(result.timed_out);
    EXPECT_FALSE(result.delivered());
    EXPECT_EQ(result.progress.remaining_bytes, 99U);
    EXPECT_EQ(result.progress.obstacles, Calls{other.path() + ": the peer is away"});
  }
  EXPECT_TRUE(daemon.wait({mount.path()}, {.timeout = 0ms}).delivered());
  EXPECT_TRUE(daemon.wait({mount.path()}, {.timeout = std::chrono::milliseconds::max()}).delivered());
}

TEST_F(Waiting, BarriersAreNamedAsTextAndAreNoFailure) {
  spool::WaitReport report{.waiting = {{.path = "run/DONE", .cause = "it waits for run/\x1b"}}};
  // More than one reply can hold.
  report.waiting.resize(40, {.path = "ckpt", .cause = std::string(30'000, 'x')});
  other.on_poll = [&] { return report; };
  std::vector<client::File> waiting;
  client::WaitOptions options;
  options.timeout = 300ms;
  options.on_waiting = [&](const std::vector<client::File>& barriers) { waiting = barriers; };
  options.on_progress = [&](const client::Progress&) { EXPECT_EQ(waiting.size(), 40U); };
  const client::WaitResult result = daemon.wait_with({}, options);
  EXPECT_TRUE(result.timed_out);
  EXPECT_EQ(result.failure_count, 0U);
  ASSERT_EQ(waiting.size(), 40U);
  EXPECT_EQ(waiting[0].path, other.path() + "/run/DONE");
  EXPECT_EQ(waiting[0].cause, "it waits for run/\\x1b");
}

TEST_F(Commands, PublishTakesARemovedPathAndALinkAsTheyAre) {
  ASSERT_EQ(::symlink("elsewhere", in_mount("latest").c_str()), 0);
  EXPECT_EQ(daemon.publish(in_mount("gone/ckpt-1/")) + daemon.publish(in_mount("latest")), 2U);
  EXPECT_EQ(mount.calls(), (Calls{"await_closes", "publish gone/ckpt-1", "await_closes", "publish latest"}));
}

TEST_F(Waiting, ATimeoutNamesTheSpoolsProblems) {
  mount.on_poll = [] { return spool::WaitReport(); };
  mount.spool_problems = {"out of descriptors"};
  EXPECT_EQ(daemon.wait({}, {.timeout = 0ms}).progress.obstacles,
            Calls{mount.path() + ": out of descriptors"});
}

TEST_F(Waiting, AStrictOneIsACommandOfItsOwn) {
  EXPECT_TRUE(daemon.wait_strictly({in_mount("run")}).delivered());
  EXPECT_EQ(mount.calls(), (Calls{"await_closes", "wait strictly run"}));
}

TEST_F(Waiting, AStalledMountIsNamedAndNotEntered) {
  mount.on_stall = [] { return control::Stall{.cause = "frozen", .bars_entry = true, .is_lasting = true}; };
  mount.obstacle_list = {"frozen"};
  for (const Calls& paths : {Calls(), Calls{in_mount("f")}, Calls{other.path() + "/../mount/f"}}) {
    const client::WaitResult result = daemon.wait(paths, {.timeout = 0ms});
    EXPECT_TRUE(result.timed_out);
    EXPECT_EQ(result.progress.obstacles, Calls{mount.path() + ": frozen"});
  }
  EXPECT_TRUE(mentions(complaint_of([&] { daemon.retry(); }), "frozen"));
  EXPECT_EQ(mount.calls(), Calls());
  EXPECT_TRUE(daemon.wait({other.path()}).delivered());
}

TEST_F(Commands, AcknowledgeAcceptsMovedExportsUnlessItNamesAMount) {
  daemon.acknowledge_power_cut(mount.path());
  EXPECT_EQ(host.export_acknowledgements, 0);
  daemon.acknowledge_power_cut();
  EXPECT_EQ(host.export_acknowledgements, 1);
  host.all.clear();
  daemon.acknowledge_power_cut();
  EXPECT_EQ(host.export_acknowledgements, 2);
}

TEST_F(Commands, AStallThatPassesFailsNothing) {
  std::atomic<int> looks = 0;
  mount.on_stall = [&] {
    return ++looks <= 2 ? std::optional(control::Stall{.cause = "slow", .bars_entry = true}) : std::nullopt;
  };
  EXPECT_EQ(daemon.retry(), 2U);
}

TEST_F(Waiting, APathThatIsUnknownOrInNoMountIsAnError) {
  EXPECT_THROW(std::ignore = daemon.wait({in_mount("unknown")}), client::Error);
  EXPECT_THROW(std::ignore = daemon.wait({""}), client::Error);
  for (const std::string& path : {root, mount.path() + "x", in_mount("..")}) {
    EXPECT_TRUE(mentions(complaint_of([&] { std::ignore = daemon.wait({path}); }), "not in a mount"));
  }
}

TEST_F(Waiting, MorePathsThanFitAFrameAreAllAwaited) {
  std::vector<std::string> paths;
  paths.reserve(2001);
  for (int i = 0; i < 2000; ++i) paths.push_back(in_mount(std::string(200, 'x') + std::to_string(i)));
  EXPECT_TRUE(daemon.wait(paths).delivered());
  EXPECT_EQ(std::ranges::count_if(mount.calls(), [](auto& call) { return call.starts_with("wait"); }), 2000);
  paths.push_back(in_mount("unknown"));
  EXPECT_THROW(std::ignore = daemon.wait(paths), client::Error);
}

TEST_F(Commands, PathsAreResolvedByTheClient) {
  must(make_directories(in_mount("d"), 0755));
  ASSERT_EQ(::symlink(in_mount("d").c_str(), (root + "/way-in").c_str()), 0);
  ASSERT_EQ(::symlink("d", in_mount("link").c_str()), 0);
  const auto resolved = [&](const std::string& path) {
    daemon.retry(path);
    return mount.calls().back();
  };
  EXPECT_EQ(resolved(mount.path() + "//"), "retry ");
  EXPECT_EQ(resolved(root + "/way-in"), "retry d");
  EXPECT_EQ(resolved(root + "/way-in/gone/./f/"), "retry d/gone/f");
  EXPECT_EQ(resolved(root + "/way-in/../x"), "retry x");
  EXPECT_EQ(resolved(in_mount("link")), "retry link");
  EXPECT_EQ(resolved(in_mount("link/")), "retry d");

  const Fd before = must(open_path(".", O_PATH));
  ASSERT_EQ(::chdir(in_mount("d").c_str()), 0);
  EXPECT_EQ(resolved("."), "retry d");
  EXPECT_EQ(resolved("f"), "retry d/f");
  EXPECT_EQ(resolved("../link"), "retry link");
  ASSERT_EQ(::fchdir(before.get()), 0);
}

TEST_F(Commands, ThoseThatLookAtFilesAwaitTheClosesFirst) {
  daemon.publish(in_mount("a"));
  daemon.discard(in_mount("b"));
  daemon.forget(in_mount("c"));
  daemon.list(in_mount("d"), {}, [](auto&) {});
  daemon.pause();
  daemon.resume(mount.path());
  daemon.acknowledge_power_cut(mount.path());
  EXPECT_EQ(mount.calls(),
            (Calls{"await_closes", "publish a", "await_closes", "discard b", "await_closes", "forget c",
                   "await_closes", "list d", "pause ", "resume ", "acknowledge "}));
  EXPECT_EQ(other.calls(), Calls{"pause "});
}

TEST_F(Commands, AnAgeArrivesAsItIsOrAsTheLongestThereIs) {
  using std::chrono::milliseconds;
  daemon.forget_older_than(in_mount("a"), milliseconds(5));
  daemon.forget_older_than(in_mount("b"), milliseconds::max());
  EXPECT_THROW(daemon.forget_older_than(in_mount("c"), milliseconds(-1)), client::Error);
  EXPECT_EQ(mount.calls(), (Calls{"await_closes", "forget older than 5000000 ns a", "await_closes",
                                  "forget older than 9223372036854000000 ns b"}));
}

TEST_F(Commands, AListingMaySpanManyFrames) {
  mount.files.assign(3000,
                     {.path = std::string(250, 'x'), .state = FileState::delivered, .digest = Digest()});
  mount.files[17].state = FileState::lost;
  size_t count = 0;
  daemon.list({}, {},
              [&](const client::File& file) { count += file.digest == std::string(32, '0') ? 1 : 0; });
  EXPECT_EQ(count, 3000U);
  daemon.list({}, client::State::lost, [&](const client::File&) { ++count; });
  EXPECT_EQ(count, 3001U);
}

TEST_F(Commands, VerifyReportsEachFileThatDiffersOrHasNoReceipt) {
  const Attributes regular{.mode = S_IFREG | 0644};
  mount.files.assign(300, {.path = "good", .state = FileState::delivered, .attributes = regular});
  mount.files[5].path = "bad";
  mount.files[6] = {.path = "late", .state = FileState::queued, .attributes = regular};
  mount.on_job = [](const std::string& path) {
    return path == "bad" ? fail(EBADMSG, "it differs") : Result<>();
  };
  std::string failures;
  client::BatchOptions options;
  options.on_failure = [&](const std::string& message) { failures += message; };
  const client::BatchResult result = daemon.verify({mount.path()}, options);
  EXPECT_EQ(result.files, 298U);
  EXPECT_EQ(result.failure_count, 2U);
  EXPECT_TRUE(mentions(failures, "bad: it differs"));
  EXPECT_TRUE(mentions(failures, "late: it is queued"));
  EXPECT_LE(mount.most_jobs_out, 64U);
}

TEST_F(Putting, TheDestinationIsNamedAsForCp) {
  EXPECT_TRUE(put({"a"}, "renamed"));
  EXPECT_TRUE(put({"a", "b"}, ""));
  EXPECT_FALSE(put({"d"}, ""));
  EXPECT_TRUE(mentions(failures, "Add -r"));
  options.recursive = true;
  EXPECT_TRUE(put({"d/"}, "new/"));
  EXPECT_TRUE(put({"d"}, "new"));
  EXPECT_TRUE(put({"d/."}, "new/empty"));
  EXPECT_EQ(sent(), (Calls{"renamed", "a", "b", "new/a", "new/d/a", "new/empty/a"}));
}

TEST_F(Putting, MissingParentsAreMadeOnlyOnRequest) {
  EXPECT_TRUE(mentions(complaint_of([&] { put({"a"}, "x/y"); }), "--parents"));
  EXPECT_TRUE(mentions(complaint_of([&] { put({"a"}, "x/"); }), "--parents"));
  EXPECT_TRUE(mentions(complaint_of([&] { put({"a", "b"}, "x"); }), "--parents"));
  options.parents = true;
  EXPECT_TRUE(put({"a"}, "x/y/z"));
  EXPECT_TRUE(put({"a"}, "p/q/"));
  EXPECT_EQ(sent(), (Calls{"x/y/z", "p/q/a"}));
}

TEST_F(Putting, TwoSourcesMayNotTakeOneName) {
  options.remove_source = true;
  EXPECT_TRUE(mentions(complaint_of([&] { put({"a", "d/a"}, ""); }), "would both become"));
  EXPECT_EQ(sent(), Calls());
}

TEST_F(Putting, ASourceGoesOnlyWithItsReceiptAndOnlyIfUnchanged) {
  options.remove_source = true;
  for (const char* name : {"/grown", "/replaced"}) write_file(source + name, "old");
  mount.on_job = [&](const std::string& path) -> Result<> {
    EXPECT_TRUE(kept(path));
    if (path == "grown") write_file(source + "/grown", "longer");
    if (path == "replaced") {
      write_file(source + "/next", "new");
      EXPECT_EQ(::rename((source + "/next").c_str(), (source + "/replaced").c_str()), 0);
    }
    return path == "b" ? fail(ENOSPC, "the destination is full") : Result<>();
  };
  EXPECT_FALSE(put({"a", "b", "missing", "grown", "replaced"}, ""));
  EXPECT_FALSE(kept("a"));
  EXPECT_TRUE(kept("b") && kept("grown") && kept("replaced"));
  EXPECT_TRUE(mentions(failures, "b is not delivered: the destination is full"));
  EXPECT_TRUE(mentions(failures, "missing: No such file"));
  EXPECT_TRUE(mentions(failures, "replaced has changed"));
}

TEST_F(Putting, WhatWouldNeverBePublishedIsRefused) {
  mount.hold = {"*.part", "emp*"};
  options.recursive = true;
  EXPECT_FALSE(put({"d/empty"}, "x.part"));
  EXPECT_FALSE(put({"d"}, ""));
  EXPECT_TRUE(mentions(failures, "d/empty matches a `hold` pattern"));
  EXPECT_EQ(sent(), Calls{"d/a"});
}

TEST_F(Putting, LinksAreRemovedOnlyOnceTheTreeIsDelivered) {
  options.remove_source = options.recursive = true;
  ASSERT_EQ(::link((source + "/d/a").c_str(), (source + "/d/hard").c_str()), 0);
  ASSERT_EQ(::symlink("a", (source + "/d/soft").c_str()), 0);
  std::string troubled = "d/soft";
  mount.on_poll = [&] {
    return spool::WaitReport{.finished = true, .failure_count = 1, .failures = {{.path = troubled}}};
  };
  EXPECT_FALSE(put({"d"}, ""));
  EXPECT_FALSE(kept("d/a") || kept("d/hard"));
  EXPECT_TRUE(kept("d/soft"));

  troubled = "moved-out-of-d";
  EXPECT_FALSE(put({"d"}, ""));
  EXPECT_TRUE(kept("d/soft"));

  troubled = "d/somebody-else's";
  EXPECT_TRUE(put({"d"}, ""));
  EXPECT_FALSE(kept("d/soft"));
  EXPECT_TRUE(kept("d/empty"));
}

TEST_F(Putting, ManyFilesArePipelinedWithinABound) {
  options.recursive = true;
  for (int i = 0; i < 1500; ++i) write_file(fmt::format("{}/d/{:x<240}", source, i), "");
  // Nothing is answered until hundreds are out, and then with long messages that fill the socket.
  mount.on_job = [&](const std::string&) -> std::optional<Result<>> {
    if (mount.most_jobs_out < 400) return std::nullopt;
    return fail(EIO, "{:.<2000}", "refused");
  };
  EXPECT_EQ(daemon.put({source + "/d"}, mount.path(), options).failure_count, 1501U);
  EXPECT_LE(mount.most_jobs_out, protocol::kMaxPutsOut);
}

TEST_F(Putting, ATimeoutKeepsTheSourceAndCancelsTheJobs) {
  options.remove_source = true;
  options.timeout = 50ms;
  mount.on_job = [](const std::string&) { return std::nullopt; };
  EXPECT_TRUE(daemon.put({source + "/a"}, mount.path(), options).timed_out);
  EXPECT_TRUE(kept("a"));
  EXPECT_TRUE(comes_true([&] { return sent().size() == 1 && mount.open_handles == 0; }));
}

TEST_F(Putting, ADrainingDaemonTakesNoMore) {
  host.is_draining = true;
  EXPECT_THROW(put({"a"}, ""), client::Unreachable);
}

TEST_F(Putting, WhatCannotBeSentIsRefusedWithoutHanging) {
  ASSERT_EQ(::mkfifo((source + "/fifo").c_str(), 0600), 0);
  ASSERT_EQ(::symlink("a", (source + "/soft").c_str()), 0);
  EXPECT_FALSE(put({"fifo", "soft"}, ""));
  EXPECT_EQ(sent(), Calls{"soft"});
  options.remove_source = true;
  EXPECT_FALSE(put({"soft"}, ""));
  EXPECT_TRUE(kept("soft") && kept("a"));
  EXPECT_THROW(client::digest_of(source + "/fifo"), client::Error);
}

}  // namespace
}  // namespace penstock::testing
