// What a Transaction promises to the rest of the spool.

#include "spool/ledger/transaction.h"

#include <sqlite3.h>

#include <algorithm>

#include "rig.h"
#include "spool/ledger/ledger.h"
#include "spool/ledger/sqlite.h"
#include "spool/names/tree.h"

namespace penstock::testing {
namespace {

using spool::spool_lock;
using spool::Transaction;
using spool::Tree;

class Transactions : public ::testing::Test {
 protected:
  Transactions() {
    ledger_.ids().start_epoch(1);
    must(ledger_.transact([&](Transaction& tx) REQUIRES(spool_lock) {
      Tree::add_root(tx, new_node(tx, {}, S_IFDIR | 0755));
      spool::Node node = new_node(tx, {}, S_IFDIR | 0755);
      name_ = Tree::add(tx, spool::kRoot, "d", node);
      const auto record = [](unsigned /*event*/, void* statements, void* /*statement*/, void* text) {
        static_cast<Lines*>(statements)->emplace_back(static_cast<const char*>(text));
        return 0;
      };
      sqlite3_trace_v2(file_->database().handle(), SQLITE_TRACE_STMT, record, &statements_);
    }));
    statements_.clear();
  }

  size_t count(std::string_view start) const {
    return std::ranges::count_if(statements_,
                                 [&](const std::string& text) { return text.starts_with(start); });
  }

  TempDir directory_;
  Lines statements_;
  const std::unique_ptr<EventLoop> loop_ = must(EventLoop::create());
  const std::unique_ptr<spool::LedgerFile> file_ =
      must(spool::LedgerFile::open(directory_.path(), system_runtime()));
  spool::SpoolMutex mutex_;
  spool::Alarm alarm_{*loop_};
  spool::Ledger ledger_{*file_, mutex_, alarm_, system_runtime()};
  spool::Options options_;
  Tree tree_{options_};
  spool::Name name_;
};

TEST_F(Transactions, ReadARowOnceAndWriteItOnce) {
  must(ledger_.transact([&](Transaction& tx) {
    for (int round = 0; round < 5; ++round) {
      spool::Node node = tx.nodes.get(name_.node);
      ++node.size_bytes;
      Tree::save(tx, node);
    }
  }));
  EXPECT_EQ(count("SELECT"), 1U);
  EXPECT_EQ(count("UPDATE"), 1U);
  EXPECT_EQ(must(ledger_.transact([&](Transaction& tx) { return tx.nodes.get(name_.node).size_bytes; })), 5U);
}

TEST_F(Transactions, ShowTheirOwnChangesToQueries) {
  must(ledger_.transact([&](Transaction& tx) {
    spool::Node node = new_node(tx, {}, S_IFLNK);
    const spool::Name other = Tree::add(tx, spool::kRoot, "other", node);
    EXPECT_TRUE(tx.names.child(spool::kRoot, "other"));
    // The row that takes the name was changed before the one that gives it up.
    tree_.move(tx, other.id, spool::kRoot, "passing");
    tree_.remove(tx, name_);
    tree_.move(tx, other.id, spool::kRoot, "d");
    EXPECT_EQ(tx.names.child(spool::kRoot, "d").value().id, other.id);
    EXPECT_EQ(tx.names.children_by_age(spool::kRoot, 0, 10).size(), 1U);
  }));
}

TEST_F(Transactions, ThatFailLeaveNoTraceInRowsOrMemory) {
  bool has_taken_effect = false;
  const Result<> result = ledger_.transact([&](Transaction& tx) -> Result<> {
    tree_.move(tx, name_.id, spool::kRoot, "moved");
    EXPECT_EQ(tree_.place_of_directory(tx, name_.node).path, "moved");
    tx.change_meta().paused = true;
    tx.after_commit([&] { has_taken_effect = true; });
    return fail(EPERM, "no");
  });
  EXPECT_EQ(code_of(result), EPERM);
  EXPECT_FALSE(has_taken_effect);
  must(ledger_.transact([&](Transaction& tx) {
    EXPECT_EQ(tree_.place_of_directory(tx, name_.node).path, "d");
    EXPECT_FALSE(tx.meta().paused);
  }));
}

TEST_F(Transactions, KeepEveryChangeThoughTheyHoldOnlySoManyRows) {
  constexpr size_t kNames = 10'000;
  must(ledger_.transact([&](Transaction& tx) {
    for (size_t number = 0; number < kNames; ++number) {
      spool::Node node = new_node(tx, {}, S_IFLNK);
      node.state = FileState::queued;
      node.size_bytes = 2;
      Tree::add(tx, name_.node, std::to_string(number), node);
    }
  }));
  must(ledger_.transact([&](Transaction& tx) {
    EXPECT_EQ(tx.names.children_by_age(name_.node, 0, 2 * kNames).size(), kNames);
    EXPECT_EQ(tx.nodes.counts({})[static_cast<size_t>(FileState::queued)].bytes, 2 * kNames);
  }));
}

TEST_F(Transactions, WakeTheDispatcherAtOnceIfSomebodyWaits) {
  bool has_rung = false;
  alarm_.on_ring([&] { has_rung = true; });
  while (!has_rung) loop_->run_once(std::chrono::seconds(1));

  has_rung = false;
  name_.state.hurry(true);
  must(ledger_.transact([&](Transaction& tx) { Tree::save_state(tx, name_); }));
  for (int turn = 0; turn < 2; ++turn) loop_->run_once({});
  EXPECT_TRUE(has_rung);
}

}  // namespace
}  // namespace penstock::testing
