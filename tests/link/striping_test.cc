// Links with several strands: over workers, over addresses, and when one of those fails.

#include <sched.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "link/adapters.h"
#include "link/context.h"
#include "rig.h"

namespace penstock::testing {
namespace {

using State = link::Way::State;

link::Settings with_workers(size_t workers) {
  link::Settings settings = test_settings();
  settings.workers = workers;
  settings.window = 16;
  return settings;
}

class Workers : public Rig, public ::testing::WithParamInterface<Wire> {
 protected:
  Workers() : Rig(GetParam()) {}
};

TEST_P(Workers, TheEndWithMoreDecidesHowManyStrandsThereAre) {
  for (const auto& [here, there] : {std::pair(4U, 1U), std::pair(2U, 4U), std::pair(4U, 4U)}) {
    Node& to = receiver(with_workers(there));
    Node& from = linked_sender(to, with_workers(here));
    const size_t room = link::Layout(with_workers(here), link::Role::sending).most_strands();
    run_until([&] { return from.strands() == std::min<size_t>(4, room); });
    stream(from, from.end(), to.end(), 60);
    stream(to, to.end(), from.end(), 20);
    EXPECT_EQ(to.ends.size(), 1U);
  }
}

TEST_P(Workers, AWholeBlockArrivesWithItsDigest) {
  link::Settings settings = with_workers(2);
  settings.buffer_bytes = kBlockBytes;
  settings.window = 4;
  settings.links = 1;
  Node& to = receiver(settings);
  Node& from = linked_sender(to, settings);
  const std::string block = noise(kBlockBytes);
  run_until([&] { return from.end().link->credits() >= 2; });
  from.send("whole", block);
  from.send("short", std::string_view(block).substr(1));
  run_until([&] { return to.end().inbox.size() == 2; });
  Hash expected;
  expected.update(trim_zeros(bytes_of(block)));
  EXPECT_EQ(to.end().inbox[0].block.value().digest, expected.digest());
  EXPECT_FALSE(to.end().inbox[1].block);
}

INSTANTIATE_TEST_SUITE_P(Tcp, Workers, ::testing::Values(Wire::tcp));
INSTANTIATE_TEST_SUITE_P(FakeVerbs, Workers, ::testing::Values(Wire::fake_verbs));
INSTANTIATE_TEST_SUITE_P(Rdma, Workers, ::testing::Values(Wire::rdma));

class TcpWorkers : public Rig {
 protected:
  TcpWorkers() : Rig(Wire::tcp) {}
};

TEST_F(TcpWorkers, PoolsArePlacedOnTheNodeThatIsNamed) {
  if (usable_numa_nodes().empty()) GTEST_SKIP() << "this kernel has no NUMA";
  link::Settings settings = with_workers(2);
  settings.numa_nodes = {usable_numa_nodes().front()};
  Node& to = receiver(settings);
  Node& from = linked_sender(to, settings);
  stream(from, from.end(), to.end(), 10);
  const std::string placed = fmt::format(" interleave:{} ", settings.numa_nodes.front());
  EXPECT_TRUE(mentions(must(read_small_file("/proc/self/numa_maps", 16 * kMiB)), placed));
}

TEST(Numa, AThreadStaysWithinWhatItWasGiven) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    run_on(usable_numa_nodes());
    EXPECT_EQ(usable_processors(), 1U);
    EXPECT_EQ(link::default_workers(), 1U);
  }).join();
}

TEST(Numa, AnInterfaceHasTheNodesOfTheAdaptersThatItRestsOn) {
  namespace fs = std::filesystem;
  const TempDir sysfs;
  const fs::path net = sysfs.path() + "/class/net";
  for (const auto& [name, node] :
       {std::pair("ib0", "3\n"), std::pair("eth0", "1\n"), std::pair("eth1", "-1\n")}) {
    fs::create_directories(net / name / "device");
    std::ofstream(net / name / "device/numa_node") << node;
  }
  for (const auto& [upper, lower] :
       {std::pair("bond0", "ib0"), std::pair("bond0", "eth0"), std::pair("vlan", "bond0")}) {
    fs::create_directories(net / upper);
    fs::create_directory_symlink(net / lower, net / upper / (std::string("lower_") + lower));
  }
  EXPECT_EQ(link::numa_nodes_of_interface("ib0", sysfs.path()), NumaNodes{3});
  EXPECT_EQ(link::numa_nodes_of_interface("vlan", sysfs.path()), (NumaNodes{1, 3}));
  EXPECT_EQ(link::numa_nodes_of_interface("eth1", sysfs.path()), NumaNodes());
  EXPECT_EQ(link::interface_toward({"127.0.0.1"}), "lo");
}

/// Two ports lead to one receiver.
class TwoAddresses : public Rig {
 protected:
  static constexpr uint16_t kFirst = 1;
  static constexpr uint16_t kSecond = 2;

  TwoAddresses() : Rig(Wire::memory) { network_.faults().longest_delay = 300us; }

  void lead_to(uint16_t port, const Node& node) {
    network_.faults().redirected[port] = node.listener->port();
  }
  Node& dial_both() { return sender({{host_, kFirst}, {host_, kSecond}}); }
  static const link::Way& way(const Node& node, size_t index) { return node.dialer->ways().at(index); }

  Node& to_ = receiver();
};

TEST_F(TwoAddresses, BothCarryDataAndItArrivesInOrder) {
  lead_to(kFirst, to_);
  lead_to(kSecond, to_);
  Node& from = dial_both();
  run_until([&] { return from.strands() == 2; });
  stream(from, from.end(), to_.end(), 300);
  EXPECT_GT(*way(from, 0).sent_bytes, *way(from, 1).sent_bytes / 3);
  EXPECT_GT(*way(from, 1).sent_bytes, *way(from, 0).sent_bytes / 3);
  EXPECT_EQ(to_.ends.size(), 1U);
}

TEST_F(TwoAddresses, OneThatIsDownIsPausedAndJoinsTheSameLinkOnceItIsBack) {
  lead_to(kSecond, to_);
  Node& from = dial_both();
  run_until([&] { return !from.ends.empty() && !to_.ends.empty(); });
  stream(from, from.end(), to_.end(), 20);
  EXPECT_EQ(way(from, 0).state, State::paused);
  EXPECT_TRUE(mentions(way(from, 0).problem, "nobody listens"));
  EXPECT_TRUE(from.failures.empty());
  lead_to(kFirst, to_);
  run_until([&] { return way(from, 0).state == State::in_use; });
  stream(from, from.end(), to_.end(), 20);
  EXPECT_GT(*way(from, 0).sent_bytes, 0U);
  EXPECT_EQ(from.ends.size(), 1U);
}

TEST_F(TwoAddresses, ALostMessageEndsTheLinkAndNothingBehindItIsDelivered) {
  lead_to(kFirst, to_);
  lead_to(kSecond, to_);
  Node& from = dial_both();
  run_until([&] {
    return from.strands() == 2 && from.end().link->credits() == 4 && to_.end().link->credits() == 4;
  });
  network_.cut_after(0);
  for (const char* const text : {"0", "1", "2", "3"}) from.send(text);
  run_until([&] { return from.end().cause && to_.end().cause; });
  EXPECT_LE(to_.end().inbox.size(), 1U);
  for (const link::Message& message : to_.end().inbox) EXPECT_EQ(message.commands, "0");
  EXPECT_EQ(from.end().cause->code, ECONNRESET);
  EXPECT_EQ(to_.end().cause->code, ECONNRESET);
  from.dialer->reconnect(*from.end().cause);
  const size_t broken = way(from, 0).state == State::paused ? 0 : 1;
  EXPECT_EQ(way(from, 1 - broken).state, State::unused);
  run_until([&] { return from.ends.size() == 2; });
  EXPECT_EQ(from.dialer->lead(), way(from, 1 - broken).address);
}

TEST_F(TwoAddresses, AnotherReceiverStandsByAndIsKeptOnceItHasTakenOver) {
  Node& standby = receiver();
  lead_to(kFirst, to_);
  lead_to(kSecond, standby);
  Node& from = dial_both();
  run_until([&] { return way(from, 1).state == State::other_receiver && way(from, 0).strands == 2; });
  EXPECT_TRUE(standby.ends.empty());
  EXPECT_EQ(standby.endpoint->counters().refused_peers, 0U);
  to_.ends.clear();
  run_until([&] { return from.end().cause.has_value(); });
  from.dialer->reconnect(*from.end().cause);
  run_until([&] { return way(from, 0).state == State::other_receiver && way(from, 1).strands == 2; });
  from.end().link->close();
  from.dialer->connect();
  run_until([&] { return standby.ends.size() == 2; });
  EXPECT_TRUE(to_.ends.empty());
}

TEST_F(TwoAddresses, ALinkThatEndsWhileStrandsJoinLooksLikeNoIntruder) {
  lead_to(kFirst, to_);
  lead_to(kSecond, to_);
  Node& from = dial_both();
  for (size_t turns = 0; turns < 20; ++turns) {
    run_until([&] { return from.ends.size() > turns; });
    for (size_t turn = 0; turn < turns; ++turn) loop_->run_once(1ms);
    from.end().link->close();
    from.dialer->connect();
    run_until([&] { return to_.ends.size() > turns && to_.ends[turns]->cause; });
    EXPECT_EQ(to_.ends[turns]->cause->code, link::closed::kByPeer);
  }
  EXPECT_EQ(to_.endpoint->counters().refused_peers, 0U);
}

TEST_F(TwoAddresses, AFailureNamesThemAllAndNeedsAPersonOnlyIfAllDo) {
  Node& stranger = receiver(test_settings(), {test_key("another")});
  lead_to(kSecond, stranger);
  Node& from = dial_both();
  run_until([&] { return !from.failures.empty(); });
  EXPECT_EQ(from.failures[0].code, ECONNREFUSED);
  EXPECT_TRUE(mentions(from.failures[0].message, "127.0.0.1:1: nobody listens"));
  EXPECT_TRUE(mentions(from.failures[0].message, "127.0.0.1:2: the peer does not accept the key"));
  lead_to(kFirst, stranger);
  run_until([&] { return from.failures.back().code == link::closed::kRefused; });
}

TEST(StrandWindows, NeverPromiseMoreThanTheBuffersOrTheReceiverHolds) {
  for (const size_t window : {1, 2, 3, 16, 100, 256}) {
    for (const size_t workers : {1, 2, 3, 8, 64}) {
      for (const link::Role role : {link::Role::sending, link::Role::receiving}) {
        const link::Layout layout({.window = window, .workers = workers}, role);
        EXPECT_GE(layout.most_strands(), std::max<size_t>(workers, 2));
        for (size_t strands = 2; strands <= layout.most_strands(); ++strands) {
          const size_t share = link::window_of_strand(layout.window, layout.link_buffers, strands);
          EXPECT_GE(share, 1U);
          EXPECT_LE(share + link::kMinControlCredits, layout.link_buffers / strands);
          EXPECT_LE(share * strands, link::kMaxHeldMessages);
        }
      }
    }
  }
}

TEST(StrandWindows, CanCoverFiveMillisecondsAtAHundredGigabits) {
  const link::Layout layout({.window = 64, .workers = 8}, link::Role::receiving);
  EXPECT_GE(8U * link::window_of_strand(layout.window, layout.link_buffers, 8) * layout.payload_bytes,
            62'500'000U);
}

}  // namespace
}  // namespace penstock::testing
