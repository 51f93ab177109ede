// Small files share packs, and keep every promise that a file of their own would.

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

uint64_t bytes_on_disk(const Rig& rig) {
  uint64_t bytes = 0;
  for (const std::string& path : rig.blobs()) {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) bytes += status.st_blocks * 512;
  }
  return bytes;
}

std::set<std::string> lost_and_found(const Rig& rig) {
  std::set<std::string> contents;
  for (const auto& entry : std::filesystem::directory_iterator(rig.options.directory + "/lost+found"))
    contents.insert(read_file(entry.path()));
  return contents;
}

void lose_first_page(const std::string& path) {
  must(write_at(must(open_path(path, O_WRONLY)).get(), bytes_of(std::string(spool::kPageBytes, '\0')), 0));
}

void lose_ledger(const Rig& rig) {
  for (const char* const file : {"/ledger.db", "/ledger.db-wal"})
    std::filesystem::remove(rig.options.directory + file);
}

TEST(Pack, ManySmallFilesTakeFewAndLeaveNone) {
  Rig rig;
  for (unsigned number = 0; number < 600; ++number)
    must(rig.store(std::to_string(number), noise(number * 7, number)));
  EXPECT_EQ(rig.blobs().size(), 3U);
  EXPECT_EQ(must(rig.read("300")), noise(2100, 300));
  ASSERT_TRUE(rig.delivers());
  for (unsigned number = 0; number < 600; ++number)
    EXPECT_EQ(rig.arrived(std::to_string(number)), noise(number * 7, number));
  EXPECT_EQ(rig.blobs(), Lines{});
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
}

TEST(Pack, AFileThatStaysKeepsOnlyItsOwnSpace) {
  Rig rig;
  for (unsigned number = 0; number < 100; ++number) {
    must(rig.store(std::to_string(number), noise(20'000, number)));
    if (number == 50) rig.store_killed("held", "so far");
  }
  EXPECT_EQ(rig.wait().failure_count, 1U);
  EXPECT_EQ(rig.summary().spool_bytes, spool::kPageBytes);
  EXPECT_LE(bytes_on_disk(rig), 4 * spool::kPageBytes);
  must(rig.admin().publish(rig.caller, "held"));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("held"), "so far");
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(Pack, FilesThatAreWrittenByTurnsOrOutgrowItArriveWhole) {
  Rig rig;
  const std::vector<size_t> sizes = {10, 5000, 128 * kKiB, 128 * kKiB + 1, 300'000};
  for (const bool by_turns : {false, true}) {
    std::vector<spool::Handle*> handles;
    handles.reserve(sizes.size());
    for (const size_t size : sizes)
      handles.push_back(must(rig.open(std::to_string(size), O_WRONLY | O_CREAT | O_TRUNC)));
    constexpr size_t kPieces = 5;
    for (size_t write = 0; write < kPieces * sizes.size(); ++write) {
      const size_t file = by_turns ? write % sizes.size() : write / kPieces;
      const size_t piece = by_turns ? write / sizes.size() : write % kPieces;
      const size_t from = sizes[file] * piece / kPieces;
      const size_t to = sizes[file] * (piece + 1) / kPieces;
      must(rig.write(handles[file], from, noise(sizes[file], by_turns ? 1 : 2).substr(from, to - from)));
    }
    for (spool::Handle* const handle : handles) must(rig.close(handle));
    ASSERT_TRUE(rig.delivers());
    for (const size_t size : sizes)
      EXPECT_TRUE(rig.arrived(std::to_string(size)) == noise(size, by_turns ? 1 : 2)) << size;
    EXPECT_EQ(rig.summary().spool_bytes, 0U);
    EXPECT_EQ(rig.blobs(), Lines{});
  }
}

TEST(Pack, ADraftThatIsEmptiedGivesItsPlaceBack) {
  Rig rig;
  spool::Handle* const first = must(rig.open("first", O_WRONLY | O_CREAT));
  must(rig.write(first, 0, "gone"));
  spool::Handle* const last = must(rig.open("last", O_WRONLY | O_CREAT));
  must(rig.write(last, 0, "gone too"));
  for (spool::Handle* const handle : {first, last}) {
    must(rig.files().truncate(rig.call, 0, handle, 0));
    must(rig.close(handle));
  }
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("first") + rig.arrived("last"), "");
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(Pack, AFileThatIsSyncedNeverTakesItsSpaceTwice) {
  Rig rig;
  rig.destination.set({.connected = false});
  const std::string content = noise(64 * kKiB, 1);
  spool::Handle* const handle = must(rig.open("synced", O_WRONLY | O_CREAT));
  must(rig.write(handle, 0, content));
  must(rig.store("behind", "it"));
  must(rig.files().sync(rig.call, *handle));
  EXPECT_LE(bytes_on_disk(rig), content.size() + 3 * spool::kPageBytes);
  EXPECT_EQ(rig.summary().spool_bytes, content.size() + spool::kPageBytes);
  must(rig.close(handle));
  rig.destination.set({});
  ASSERT_TRUE(rig.delivers());
  EXPECT_TRUE(rig.arrived("synced") == content);
  EXPECT_EQ(rig.arrived("behind"), "it");
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(Pack, ASyncedFileLeavesItByASyncARenameAndASyncOfTheDirectory) {
  Rig rig;
  spool::Handle* const handle = must(rig.open("f", O_WRONLY | O_CREAT));
  must(rig.write(handle, 0, "synced"));
  must(rig.files().sync(rig.call, *handle));
  const std::string data = rig.options.directory + "/data";
  std::string copy;
  bool is_synced_after_rename = false;
  const Tap tap({.on_sync = [&](const std::string& path) {
    if (path.starts_with(data + "/")) copy = path;
    if (path == data && !copy.empty()) is_synced_after_rename = !std::filesystem::exists(copy);
    return 0;
  }});
  must(rig.write(handle, 6, " and more"));
  EXPECT_NE(copy, "");
  EXPECT_TRUE(is_synced_after_rename);
  must(rig.close(handle));
}

TEST(Pack, AKillHoldsEachOpenFileWithWhatItHad) {
  Rig rig;
  spool::Handle* const empty = must(rig.open("empty", O_WRONLY | O_CREAT));
  spool::Handle* const packed = must(rig.open("packed", O_WRONLY | O_CREAT));
  spool::Handle* const moved = must(rig.open("moved", O_WRONLY | O_CREAT));
  must(rig.write(moved, 0, "one"));
  must(rig.write(packed, 0, "two"));
  must(rig.write(packed, 3, " more"));
  must(rig.write(moved, 3, " more"));
  rig.kill({empty, packed, moved});
  for (int start = 0; start < 2; ++start) {
    rig.stop();
    rig.start();
    for (const char* const path : {"empty", "packed", "moved"})
      EXPECT_EQ(rig.report(path).state, FileState::held) << path;
  }
  must(rig.admin().publish(rig.caller, ""));
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("empty") + "," + rig.arrived("packed") + "," + rig.arrived("moved"),
            ",two more,one more");
  EXPECT_TRUE(comes_true([&] { return rig.blobs().empty(); }));
}

TEST(Pack, OutlivesALostLedgerAndGivesBackOnlyWhatWasUndelivered) {
  Rig rig;
  for (const char* const name : {"one", "delivered", "two"}) must(rig.store(name, name));
  ASSERT_TRUE(rig.delivers({"delivered"}));
  rig.stop();
  lose_ledger(rig);
  const Tap tap;
  rig.start();
  EXPECT_EQ(lost_and_found(rig), (std::set<std::string>{"one", "two"}));
  const auto is_of_a_copy = [](const std::string& call) {
    return call.find("lost+found/") != std::string::npos;
  };
  EXPECT_EQ(std::ranges::count_if(tap.calls(), is_of_a_copy), 2);
  EXPECT_GT(rig.wait().missing_since_ns, 0);
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(Pack, StaysUntilTheNamesOfItsRescuedFilesAreDurable) {
  Rig rig;
  must(rig.store("f", "precious"));
  rig.stop();
  lose_ledger(rig);
  const std::string pack = rig.blobs().at(0);
  bool is_synced_in_time = false;
  const Tap tap({.on_sync = [&](const std::string& path) {
    if (path.ends_with("/lost+found") && std::filesystem::exists(pack)) is_synced_in_time = true;
    return 0;
  }});
  rig.start();
  EXPECT_TRUE(is_synced_in_time);
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(Pack, ThatHasLostItsIndexAndItsLedgerIsKeptWhole) {
  Rig rig;
  must(rig.store("f", "precious"));
  rig.stop();
  lose_first_page(rig.blobs().at(0));
  lose_ledger(rig);
  rig.start();
  ASSERT_EQ(lost_and_found(rig).size(), 1U);
  EXPECT_TRUE(mentions(*lost_and_found(rig).begin(), "precious"));
}

TEST(Pack, ThatHasLostItsIndexInAPowerCutGetsItBackFromTheLedger) {
  Rig rig;
  for (const char* const name : {"one", "two"}) must(rig.store(name, name));
  rig.kill();
  lose_first_page(rig.blobs().at(0));
  write_file(rig.power_cut_marker(), "\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f");
  rig.start();
  EXPECT_TRUE(rig.delivers({"one"}));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("one") + rig.arrived("two"), "onetwo");
}

TEST(Pack, ARecordWhoseReleaseWasCutShortIsSwept) {
  Rig rig;
  for (const char* const name : {"delivered", "stays"}) must(rig.store(name, noise(100'000, 1)));
  const std::string pack = rig.blobs().at(0);
  const std::string before = read_file(pack);
  ASSERT_TRUE(rig.delivers({"delivered"}));
  rig.stop();
  write_file(pack, before);
  rig.start();
  EXPECT_TRUE(comes_true([&] { return bytes_on_disk(rig) < 150'000; }));
  EXPECT_TRUE(must(rig.read("stays")) == noise(100'000, 1));
}

Result<> sync_closed_file(Rig& rig, std::string_view path) {
  spool::Handle* const handle = TRY(rig.open(path, O_RDONLY));
  Result<> synced = rig.files().sync(rig.call, *handle);
  TRY(rig.close(handle));
  return synced;
}

TEST(Pack, IsSyncedForAClosedFileAndNeverTrustedAfterAFailure) {
  Rig rig;
  for (const char* const name : {"a", "b"}) must(rig.store(name, name));
  {
    const Tap tap;
    must(sync_closed_file(rig, "a"));
    EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + rig.blobs().at(0)), 1);
  }
  {
    const Tap tap({.on_sync = [](const std::string& path) { return path.ends_with(".pack") ? EIO : 0; }});
    EXPECT_EQ(code_of(sync_closed_file(rig, "a")), EIO);
  }
  EXPECT_EQ(code_of(sync_closed_file(rig, "b")), EIO);
  must(rig.store("b", "again"));
  must(sync_closed_file(rig, "b"));
}

}  // namespace
}  // namespace penstock::testing
