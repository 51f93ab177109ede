// No cost grows faster than its job, and no transaction grows with the backlog. Cost is counted in steps of
// SQLite's virtual machine, which do not depend on how fast the machine is.

#include <sqlite3.h>

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "rig.h"

namespace penstock::testing {
namespace {

/// Counts the work of every ledger that is opened while it exists.
class LedgerMeter {
 public:
  LedgerMeter() {
    log::set_level(log::Level::error);
    sqlite3_auto_extension(reinterpret_cast<void (*)()>(attach));
  }
  ~LedgerMeter() {
    sqlite3_reset_auto_extension();
    log::set_level(log::Level::info);
  }

  static void reset() {
    total = 0;
    longest_transaction = 0;
  }

  static inline std::atomic<uint64_t> total = 0;
  static inline std::atomic<uint64_t> longest_transaction = 0;

 private:
  static int attach(sqlite3* database, char** /*error*/, const void* /*api*/) {
    return sqlite3_trace_v2(database, SQLITE_TRACE_PROFILE, count, nullptr);
  }

  static int count(unsigned /*event*/, void* /*context*/, void* finished, void* /*time*/) {
    static std::atomic<uint64_t> in_transaction = 0;
    auto* const statement = static_cast<sqlite3_stmt*>(finished);
    const int steps = sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_VM_STEP, 1);
    total += steps;
    in_transaction += steps;
    longest_transaction = std::max(longest_transaction.load(), in_transaction.load());
    if (sqlite3_get_autocommit(sqlite3_db_handle(statement)) != 0) in_transaction = 0;
    return 0;
  }
};

/// Runs a job of `size` in an outage, delivers it, and gives the cost of both for each unit.
double cost_of(size_t size, const std::function<void(Rig&, size_t unit)>& do_unit) {
  const LedgerMeter meter;
  Rig rig;
  must(rig.store("0", "content"));
  EXPECT_TRUE(rig.delivers());
  rig.destination.set({.connected = false});
  LedgerMeter::reset();
  for (size_t unit = 0; unit < size; ++unit) do_unit(rig, unit);
  rig.destination.set({});
  EXPECT_TRUE(rig.delivers());
  return static_cast<double>(LedgerMeter::total) / static_cast<double>(size);
}

/// Were it quadratic, the larger job would cost four times as much for each unit.
void expect_linear(const std::function<void(Rig&, size_t unit)>& do_unit) {
  EXPECT_LT(cost_of(400, do_unit), 1.5 * cost_of(100, do_unit));
}

TEST(Cost, OfRenamingOneFileAgainAndAgainIsLinear) {
  expect_linear([](Rig& rig, size_t unit) {
    must(rig.rename(std::to_string(unit % 2), std::to_string(1 - unit % 2)));
  });
}

TEST(Cost, OfRewritingAndRenamingOneFileIsLinear) {
  expect_linear([](Rig& rig, size_t unit) {
    must(rig.store(std::to_string(unit), std::to_string(unit)));
    must(rig.rename(std::to_string(unit), std::to_string(unit + 1)));
  });
}

TEST(Cost, OfHardLinksToOneFileIsLinear) {
  expect_linear([](Rig& rig, size_t unit) { must(rig.link("0", std::to_string(unit + 1))); });
}

TEST(Cost, OfADeepTreeIsLinear) {
  spool::Id deepest = 0;
  expect_linear([&](Rig& rig, size_t unit) {
    deepest =
        must(rig.fs().make(rig.call, unit == 0 ? must(rig.stat("")).node : deepest, "d", S_IFDIR | 0755, ""))
            .node;
  });
}

TEST(Cost, OfRemovingADeepTreeIsLinear) {
  const auto cost_at = [](size_t depth) {
    const LedgerMeter meter;
    Rig rig;
    std::vector<spool::Id> nodes = {must(rig.stat("")).node};
    while (nodes.size() <= depth)
      nodes.push_back(must(rig.fs().make(rig.call, nodes.back(), "d", S_IFDIR | 0755, "")).node);
    EXPECT_TRUE(rig.delivers());
    rig.destination.set({.connected = false});
    LedgerMeter::reset();
    for (nodes.pop_back(); !nodes.empty(); nodes.pop_back())
      must(rig.fs().remove(rig.call, nodes.back(), "d"));
    rig.destination.set({});
    EXPECT_TRUE(rig.delivers());
    return static_cast<double>(LedgerMeter::total) / static_cast<double>(depth);
  };
  EXPECT_LT(cost_at(400), 1.5 * cost_at(100));
}

void store_files(Rig& rig, const std::string& directory, size_t count) {
  must(rig.mkdir(directory));
  for (size_t number = 0; number < count; ++number)
    must(rig.store(fmt::format("{}/{}", directory, number), "four"));
}

TEST(Cost, OfAskingAWaitAgainDoesNotGrowWithTheBacklog) {
  const auto cost_with = [](size_t files) {
    const LedgerMeter meter;
    Rig rig;
    rig.destination.set({.connected = false});
    store_files(rig, "d", files);
    const auto waiting = must(rig.admin().wait(rig.caller, {"d"}));
    EXPECT_TRUE(comes_true([&] { return must(waiting->poll({})).remaining.files == files; }));
    LedgerMeter::reset();
    for (int count = 0; count < 1000; ++count) EXPECT_EQ(must(waiting->poll({})).remaining.bytes, 4 * files);
    return LedgerMeter::total.load();
  };
  EXPECT_LT(cost_with(1000), 2 * cost_with(10));
}

/// A directory of `files` is withheld, renamed, refused, awaited, counted, and at last delivered.
uint64_t longest_transaction_with(size_t files) {
  const LedgerMeter meter;
  Rig rig([](spool::Options& options) { options.hold = {"*.part"}; });
  LedgerMeter::reset();
  must(rig.mkdir("top"));
  store_files(rig, "top/d.part", files);
  rig.destination.set({.refused = {"top"}});
  EXPECT_EQ(rig.wait().failure_count, files + 1);

  must(rig.rename("top/d.part", "top/d"));
  EXPECT_EQ(rig.wait({"top/d"}).failure_count, files + 2);
  EXPECT_EQ(rig.summary().by_state[static_cast<size_t>(FileState::blocked)].files, files + 1);

  rig.destination.set({});
  rig.wait();  // A refusal that was already on its way counts against this one.
  EXPECT_TRUE(rig.delivers());
  EXPECT_EQ(rig.summary().by_state[static_cast<size_t>(FileState::delivered)].files, files);
  return LedgerMeter::longest_transaction;
}

TEST(Cost, OfTheLongestTransactionDoesNotGrowWithTheBacklog) {
  EXPECT_LT(longest_transaction_with(6000), 2 * longest_transaction_with(1500));
}

}  // namespace
}  // namespace penstock::testing
