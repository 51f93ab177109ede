#include <sqlite3.h>

#include <filesystem>
#include <thread>

#include "rig.h"

namespace penstock::testing {
namespace {

constexpr int kManyLinks = 1500;

uint64_t ledger_bytes(const Rig& rig) {
  const std::string path = rig.options.directory + "/ledger.db";
  return std::filesystem::file_size(path) + std::filesystem::file_size(path + "-wal");
}

/// On the ledger of a spool that is stopped. Returns the last value that `sql` gives.
std::string ask_ledger(const Rig& rig, const char* sql) {
  sqlite3* database = nullptr;
  std::string answer;
  const auto take = [](void* out, int /*columns*/, char** values, char** /*names*/) {
    *static_cast<std::string*>(out) = values[0];
    return 0;
  };
  EXPECT_EQ(sqlite3_open((rig.options.directory + "/ledger.db").c_str(), &database), SQLITE_OK);
  EXPECT_EQ(sqlite3_exec(database, sql, take, &answer, nullptr), SQLITE_OK);
  sqlite3_close(database);
  return answer;
}

/// The parameter tells whether the ledger was made by a release that could not shrink it.
class Shrinking : public ::testing::TestWithParam<bool> {};

TEST_P(Shrinking, GivesTheRoomOfForgottenNamesBackAndKeepsTheRest) {
  Rig rig;
  must(rig.mkdir("d"));
  for (int i = 0; i < kManyLinks; ++i) must(rig.symlink(std::string(700, 't'), fmt::format("d/{}", i)));
  must(rig.store("kept", "data"));
  ASSERT_TRUE(rig.delivers());
  rig.stop();
  if (GetParam()) ask_ledger(rig, "PRAGMA auto_vacuum = NONE; VACUUM");
  rig.start();
  ASSERT_GT(ledger_bytes(rig), kMiB);

  EXPECT_EQ(must(rig.admin().forget_older_than(rig.caller, "d", {})), uint64_t{kManyLinks});
  for (int tries = 0; tries < 3000 && ledger_bytes(rig) > 256 * kKiB; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_LE(ledger_bytes(rig), 256 * kKiB);

  must(rig.store("queued", "more"));
  rig.kill();
  rig.start();
  EXPECT_EQ(rig.summary().missing_since_ns, 0);
  EXPECT_EQ(must(rig.read("kept")), "data");
  ASSERT_TRUE(rig.delivers());
  EXPECT_EQ(rig.arrived("queued"), "more");
  rig.stop();
  EXPECT_EQ(ask_ledger(rig, "PRAGMA integrity_check"), "ok");
}

INSTANTIATE_TEST_SUITE_P(Ledger, Shrinking, ::testing::Bool());

}  // namespace
}  // namespace penstock::testing
