// Small files that share one sync of their file system.

#include "receive/export/group_sync.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "receive/group_sync_budget.h"
#include "scripted_peer.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

using receive::can_trust_syncfs;
using receive::GroupSyncBudget;

/// The export passes for ext4, wherever it lies.
class Group : public ScriptedPeer {
 protected:
  static constexpr size_t kFiles = 20;

  void SetUp() override {
    utsname names{};
    ASSERT_EQ(::uname(&names), 0);
    if (!can_trust_syncfs(FileSystemKind::ext4, names.release)) GTEST_SKIP() << "needs Linux 5.17";
  }

  void begin_with(Tap::Options options) {
    if (!options.file_system) options.file_system = FileSystemKind::ext4;
    say_hello();
    tap.emplace(std::move(options));
  }

  /// One message with the files PREFIX0 and so on, which all hold "new".
  void send_files(const std::string& prefix, size_t count = kFiles) {
    say(requests_for(prefix, count), "new");
  }

  std::vector<wire::Command> requests_for(const std::string& prefix, size_t count) {
    std::vector<wire::Command> commands(count);
    for (size_t index = 0; index < count; ++index)
      commands[index] = request_for(prefix + std::to_string(index));
    return commands;
  }

  wire::Request request_for(const std::string& path) {
    ++last_version_;
    return {.id = last_version_,
            .path = path,
            .attributes = {S_IFREG | 0640},
            .version = last_version_,
            .size_bytes = 3,
            .digest = digest_of("new")};
  }

  /// Takes that many answers, and returns how many of them say `done`.
  size_t done_among(size_t answers) {
    size_t count = 0;
    for (size_t index = 0; index < answers; ++index) {
      if (hear<wire::Answer>().kind == wire::AnswerKind::done) ++count;
    }
    return count;
  }

  /// Sends files, and returns once they wait for their sync.
  void queue_files(const std::string& prefix) {
    const uint64_t before = receiver().status().received_bytes;
    send_files(prefix);
    run_until([&] {
      const receive::ReceiverStatus status = receiver().status();
      return status.received_bytes > before && status.held_buffers == 0;
    });
  }

  size_t calls_with(std::string_view text) const {
    return std::ranges::count_if(tap->calls(),
                                 [&](const std::string& call) { return call.find(text) != call.npos; });
  }

  /// Holds up the first syncfs() until release() gives it its outcome.
  Tap::Options holding_the_first() {
    return {.on_syncfs = [outcome = outcome_.get_future().share(), &count = group_syncs] {
      const int number = ++count;
      return number == 1 ? outcome.get() : 0;
    }};
  }
  void release(int code) { outcome_.set_value(code); }

  void expect_each_synced_alone(size_t count) {
    send_files("f", count);
    EXPECT_EQ(done_among(count), count);
    EXPECT_EQ(calls_with("syncfs"), 0);
    EXPECT_EQ(calls_with(kTemporaryPrefix), count);
  }

  std::atomic<int> group_syncs = 0;
  std::optional<Tap> tap;

 private:
  std::promise<int> outcome_;
  uint64_t last_version_ = 0;
};

TEST_F(Group, SyncsTheFileSystemAndTheParentsThenRenamesThenSyncsTheDirectory) {
  begin_with({});
  send_files("d/f");
  ASSERT_EQ(done_among(kFiles), kFiles);
  Paths expected{"syncfs " + there("d"), "sync " + there("d"), "sync " + there()};
  for (size_t index = 0; index < kFiles; ++index) expected.push_back(fmt::format("rename f{}", index));
  expected.push_back("sync " + there("d"));
  EXPECT_EQ(tap->calls(), expected);
  EXPECT_TRUE(holds("d/f7", "new"));
}

TEST_F(Group, ContentAndAttributesComeBeforeTheGroupSyncAndNamesAndAnswersAfterIt) {
  begin_with(holding_the_first());
  send_files("f");
  run_until([&] { return group_syncs == 1; });
  run_for(std::chrono::milliseconds(20));
  EXPECT_EQ(listing(), Paths(kFiles, "TEMPORARY"));
  must(list_directory(must(open_path(there(), O_RDONLY)).get(), [&](const std::string& name) {
    EXPECT_TRUE(holds(name, "new"));
    EXPECT_EQ(mode_there(name), 0640);
    return true;
  }));
  EXPECT_TRUE(heard.empty());
  release(0);
  EXPECT_EQ(done_among(kFiles), kFiles);
}

TEST_F(Group, TheGroupSyncsDescriptorIsOpenBeforeTheFirstWrite) {
  const receive::FileId root = receive::id_of(status_of(there()).value());
  std::atomic<size_t> covered_writes = 0;
  begin_with({.before_write = [&] {
    for (int fd = 0; fd < 1024; ++fd) {
      struct stat status{};
      if (::fstat(fd, &status) != 0 || receive::id_of(status) != root) continue;
      if ((::fcntl(fd, F_GETFL) & O_PATH) != 0) continue;
      ++covered_writes;
      return;
    }
  }});
  send_files("f");
  ASSERT_EQ(done_among(kFiles), kFiles);
  EXPECT_GE(covered_writes, kFiles);
}

TEST_F(Group, BatchesThatWaitTogetherShareTheOldestGroupSync) {
  begin_with(holding_the_first());
  for (const char* const prefix : {"first/", "older/", "newer/"}) queue_files(prefix);
  release(0);
  EXPECT_EQ(done_among(3 * kFiles), 3 * kFiles);
  EXPECT_EQ(group_syncs, 2);
  EXPECT_EQ(calls_with("syncfs " + there("older")), 1);
}

TEST_F(Group, AFailedGroupSyncIsNotRetriedAndPublishesNothing) {
  write_file(there("f3"), "old");
  begin_with(holding_the_first());
  send_files("f");
  release(EIO);
  for (size_t index = 0; index < kFiles; ++index) {
    const auto answer = hear<wire::Answer>();
    EXPECT_EQ(answer.kind, wire::AnswerKind::refused);
    EXPECT_FALSE(answer.maybe_done);
  }
  EXPECT_EQ(group_syncs, 1);
  EXPECT_EQ(listing(), Paths{"f3"});
  EXPECT_TRUE(holds("f3", "old"));
}

TEST_F(Group, AFailedFlushAfterTheGroupSyncPublishesNothing) {
  std::atomic<int> syncs = 0;
  begin_with({.on_sync = [&](const std::string&) {
    const int number = ++syncs;
    return number == 1 ? EIO : 0;
  }});
  send_files("f");
  EXPECT_EQ(done_among(kFiles), 0);
  EXPECT_EQ(listing(), Paths{});
}

TEST_F(Group, AFailedDirectorySyncIsNoDelivery) {
  std::atomic<bool> renamed = false;
  begin_with({.on_sync = [&](const std::string&) { return renamed ? EIO : 0; },
              .after_rename = [&] { renamed = true; }});
  send_files("f");
  EXPECT_EQ(done_among(kFiles), 0);
}

TEST_F(Group, AnErrorThatIsReportedOnceFailsEveryGroupSyncThatWasOpen) {
  begin_with(holding_the_first());
  release(EIO);
  const auto root = must(receive::Directory::adopt(must(open_path(there(), O_PATH)), ""));
  std::optional<receive::GroupSync> earlier = receive::GroupSync::open(root);
  std::optional<receive::GroupSync> told = receive::GroupSync::open(root);
  std::optional<receive::GroupSync> later = receive::GroupSync::open(root);
  EXPECT_FALSE(std::move(told.value()).sync());
  EXPECT_FALSE(std::move(earlier.value()).sync());
  EXPECT_FALSE(std::move(later.value()).sync());
  EXPECT_TRUE(receive::GroupSync::open(root).value().sync());
}

TEST_F(Group, FilesGetThroughThoughEveryGroupSyncFails) {
  begin_with({.on_syncfs = [] { return EIO; }});
  send_files("f");
  ASSERT_EQ(done_among(kFiles), 0);
  expect_each_synced_alone(kFiles);
}

TEST_F(Group, AFileThatFailsByItselfHoldsUpNoOther) {
  ASSERT_EQ(::mkdir(there("f1").c_str(), 0755), 0);
  begin_with({});
  std::vector<wire::Command> commands = requests_for("f", kFiles);
  std::get<wire::Request>(commands.front()).digest = digest_of("bad");
  say(commands, "new");
  EXPECT_EQ(done_among(kFiles), kFiles - 2);
  EXPECT_EQ(calls_with("syncfs"), 1);
  EXPECT_EQ(listing().size(), kFiles - 1);
}

TEST_F(Group, AFewFilesAreSyncedAlone) {
  begin_with({});
  expect_each_synced_alone(3);
}

TEST_F(Group, FilesOnAFileServerAreSyncedAlone) {
  begin_with({.file_system = FileSystemKind::nfs});
  expect_each_synced_alone(kFiles);
}

TEST_F(Group, FilesBesideAHeavyWriterAreSyncedAlone) {
  receiving.dirty_bytes = [] { return kGiB; };
  begin_with({});
  expect_each_synced_alone(kFiles);
}

TEST(GroupSyncs, AreTrustedOnlyOnExt4AndXfsFromLinux517) {
  for (const char* const release : {"5.17.0", "6.1.0-13-amd64", "10.0"}) {
    EXPECT_TRUE(can_trust_syncfs(FileSystemKind::ext4, release));
    EXPECT_TRUE(can_trust_syncfs(FileSystemKind::xfs, release));
    EXPECT_FALSE(can_trust_syncfs(FileSystemKind::overlay, release));
  }
  for (const char* const release : {"5.16.20", "5.8.0", "4.18.0-553.el8", ""}) {
    EXPECT_FALSE(can_trust_syncfs(FileSystemKind::xfs, release)) << release;
  }
}

TEST(GroupSyncs, WaitForNoMoreThanTheirFilesHaveEarned) {
  GroupSyncBudget budget;
  budget.note_file(0);
  EXPECT_FALSE(budget.allows(GroupSyncBudget::kMostBytes + 1));
  budget.spend(GroupSyncBudget::kMostBytes);
  for (int index = 0; index < 10; ++index) budget.note_file(kKiB);
  EXPECT_TRUE(budget.allows(10 * (GroupSyncBudget::kBytesPerFile + kKiB)));
  EXPECT_FALSE(budget.allows(11 * GroupSyncBudget::kBytesPerFile));
}

TEST(GroupSyncs, AreTriedAgainSomeTimeAfterAFailure) {
  GroupSyncBudget budget;
  budget.note_failure();
  for (uint64_t index = 0; index < GroupSyncBudget::kFilesAloneAfterFailure; ++index) {
    ASSERT_FALSE(budget.allows(0));
    budget.note_file(0);
  }
  EXPECT_TRUE(budget.allows(0));
}

}  // namespace
}  // namespace penstock::testing
