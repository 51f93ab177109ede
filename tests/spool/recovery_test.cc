// Restarts, kills and the ledger's format.

#include <sqlite3.h>

#include <algorithm>
#include <filesystem>

#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

void alter_ledger(const Rig& stopped, const char* sql) {
  sqlite3* database = nullptr;
  sqlite3_open((stopped.options.directory + "/ledger.db").c_str(), &database);
  EXPECT_EQ(sqlite3_exec(database, sql, nullptr, nullptr, nullptr), SQLITE_OK);
  sqlite3_close(database);
}

TEST(Recovery, AfterAKillSealedFilesAreSentAndOpenOnesHeld) {
  Rig rig;
  must(rig.store("closed", "whole"));
  spool::Handle* const handle = must(rig.open("open", O_WRONLY | O_CREAT));
  must(rig.write(handle, 0, "so far"));
  rig.kill({handle});
  rig.start();
  const spool::WaitReport waited = rig.wait();
  EXPECT_EQ(waited.missing_since_ns, 0);
  ASSERT_EQ(waited.failures.size(), 1U);
  EXPECT_EQ(waited.failures[0].state, FileState::held);
  EXPECT_EQ(rig.arrived("closed") + rig.arrived("open"), "whole(absent)");
  EXPECT_EQ(must(rig.read("open")), "so far");
  must(rig.admin().publish(rig.caller, "open"));
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("open"), "so far");
  EXPECT_EQ(rig.summary().spool_bytes, 0U);
}

TEST(Recovery, ALedgerBehindItsMarkerIsReportedUntilAcknowledged) {
  Rig rig;
  rig.kill();
  write_file(rig.power_cut_marker(), "\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f");
  rig.start();
  rig.stop();
  rig.start();
  EXPECT_GT(rig.wait().missing_since_ns, 0);
  must(rig.admin().acknowledge_power_cut(rig.caller));
  EXPECT_EQ(rig.wait().missing_since_ns, 0);
}

TEST(Recovery, ARecoveredFileNeverReadsAsZeros) {
  Rig rig;
  must(rig.store("f", "data"));
  rig.stop();
  rig.damage("data", std::string(4, '\0'));
  rig.start();
  EXPECT_EQ(code_of(rig.read("f")), EIO);
  EXPECT_EQ(rig.report("f").state, FileState::lost);
}

TEST(Recovery, DamagedBlockDigestsInTheLedgerGiveLost) {
  Rig rig;
  must(rig.store("f", noise(3 * kMiB)));
  rig.stop();
  alter_ledger(rig, "UPDATE versions SET blocks = x'00'");
  rig.start();
  EXPECT_FALSE(rig.delivers());
  EXPECT_EQ(rig.report("f").state, FileState::lost);
  EXPECT_EQ(rig.arrived("f"), "(absent)");
}

TEST(Recovery, ABlobThatTheLedgerDoesNotKnowIsSwept) {
  Rig rig;
  must(rig.store("f", "data"));
  rig.stop();
  write_file(rig.options.directory + "/data/00000100000fffff", "orphan");
  rig.start();
  EXPECT_TRUE(comes_true([&] { return rig.blobs().size() <= 1; }));
  EXPECT_EQ(rig.blobs().size(), 1U);
  EXPECT_EQ(must(rig.read("f")), "data");
}

TEST(Recovery, ABlobThatTheLedgerDoesNotKnowIsKeptUnlessTheMarkerVouchesForTheLedger) {
  Rig rig;
  rig.stop();
  write_file(rig.options.directory + "/data/00000500000fffff", "orphan");
  std::filesystem::remove(rig.power_cut_marker());
  rig.start();
  EXPECT_EQ(read_file(rig.options.directory + "/lost+found/00000500000fffff"), "orphan");
  EXPECT_GT(rig.wait().missing_since_ns, 0);
  EXPECT_TRUE(mentions(rig.summary().problems.at(0), "lost+found"));
  must(rig.store("f", "data"));
  EXPECT_GT(name_of(rig.blobs().at(0)), "00000500000fffff");
}

TEST(Recovery, OrphansThatCannotBeSetAsideAreNeverSwept) {
  Rig rig;
  rig.stop();
  write_file(rig.options.directory + "/data/00000100000fffff", "orphan");
  write_file(rig.options.directory + "/lost+found", "in the way");
  std::filesystem::remove(rig.power_cut_marker());
  for (int start = 0; start < 2; ++start) {
    rig.start();
    must(rig.admin().acknowledge_power_cut(rig.caller));
    rig.stop();
  }
  std::filesystem::remove(rig.options.directory + "/lost+found");
  rig.start();
  EXPECT_EQ(read_file(rig.options.directory + "/lost+found/00000100000fffff"), "orphan");
}

TEST(Recovery, AnOrphanIsSyncedInItsNewPlaceBeforeItsOldOne) {
  Rig rig;
  rig.stop();
  write_file(rig.options.directory + "/data/00000100000fffff", "orphan");
  std::filesystem::remove(rig.power_cut_marker());
  const Tap tap;
  rig.start();
  const Lines both = {"sync " + rig.options.directory + "/lost+found",
                      "sync " + rig.options.directory + "/data"};
  Lines calls = tap.calls();
  std::erase_if(calls, [&](const std::string& call) { return std::ranges::count(both, call) == 0; });
  EXPECT_EQ(calls, both);
}

TEST(Recovery, ACleanStopSyncsTheRemovalOfBlobs) {
  Rig rig;
  must(rig.store("f", "data"));
  ASSERT_TRUE(rig.delivers());
  const Tap tap;
  rig.stop();
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + rig.options.directory + "/data"), 1);
}

TEST(Recovery, ACommandThatCannotBeSyncedFails) {
  Rig rig;
  rig.store_killed("f", "so far");
  must(rig.fs().sync(rig.call));  // So that the command is the only commit left to sync.
  const Tap tap({.on_sync = [](const std::string& path) { return path.ends_with("-wal") ? EIO : 0; }});
  EXPECT_EQ(code_of(rig.admin().discard(rig.caller, "f")), EIO);
}

TEST(Opening, ASecondDaemonIsRefused) {
  const Rig rig;
  EXPECT_EQ(code_of(spool::Spool::open(rig.options)), EBUSY);
}

TEST(Opening, TheDestinationCanChangeOnlyBeforeADelivery) {
  Rig rig;
  must(rig.store("f", "data"));
  rig.stop();
  rig.options.destination = "corrected";
  rig.start();
  ASSERT_TRUE(rig.delivers());
  rig.stop();
  rig.options.destination = "elsewhere";
  EXPECT_TRUE(mentions(spool::Spool::open(rig.options).error().message, "receipts do not hold"));
}

TEST(Opening, ANewerLedgerIsRefusedClearly) {
  Rig rig;
  rig.stop();
  alter_ledger(rig, "PRAGMA user_version = 999");
  EXPECT_TRUE(mentions(spool::Spool::open(rig.options).error().message, "newer penstockd"));
}

}  // namespace
}  // namespace penstock::testing
