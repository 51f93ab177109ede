// Faults that need the network of scripts/rdma-guest, and would harm a real one.

#include <cstdlib>
#include <future>

#include "rig.h"

namespace penstock::testing {
namespace {

class RdmaGuest : public Rig {
 protected:
  RdmaGuest() : Rig(Wire::rdma) {}
  void SetUp() override {
    if (std::getenv("PENSTOCK_GUEST") == nullptr) GTEST_SKIP() << "runs only in scripts/rdma-guest";
    Rig::SetUp();
  }

  /// The loop goes on meanwhile: deleting a device waits for its users.
  void shell(const std::string& command) {
    std::future<int> status =
        std::async([&] { return std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()); });
    run_until([&] { return status.wait_for(0s) == std::future_status::ready; });
    ASSERT_EQ(status.get(), 0) << command;
  }
};

TEST_F(RdmaGuest, ABlackholeEndsTheLinkAndANewOneWorksOnceHealed) {
  host_ = "198.51.100.1";
  Node& to = receiver();
  Node& from = linked_sender(to);
  shell("ip rule add pref 5 iif wire1 blackhole");
  while (from.end().link->credits() > 0) from.send("lost", noise(16 * kKiB));
  run_until([&] { return from.end().cause && from.pools_full(); });
  shell("ip rule del pref 5");
  from.dialer->reconnect({});
  run_until([&] { return from.ends.size() == 2; });
  stream(from, from.end(), to.end(), 20);
}

TEST_F(RdmaGuest, ASmallerMtuAtOneEndFallsBackOnTcpAndSaysWhy) {
  host_ = "198.51.100.1";
  chooses_transport_ = true;
  shell("ip link set wire1 mtu 1500");
  link::Settings settings = test_settings();
  settings.timeouts.silence = 3s;
  Node& to = receiver();
  Node& from = linked_sender(to, settings);
  shell("ip link set wire1 mtu 4200");
  EXPECT_EQ(from.end().link->transport(), link::Transport::tcp);
  EXPECT_TRUE(mentions(from.dialer->fallback_reason(), "the same MTU"));
}

TEST_F(RdmaGuest, ARemovedDeviceIsServedAgainWhenItReturns) {
  host_ = "192.0.2.1";
  Node& to = receiver();
  Node& from = linked_sender(to);
  shell("rdma link delete rxe0");
  run_until([&] { return from.end().cause && to.end().cause && from.pools_full() && to.pools_full(); });
  EXPECT_NE(to.listener->rdma_problem(), "");
  from.dialer->reconnect({});
  shell("rdma link add rxe0 type rxe netdev dummy1");
  run_until([&] { return from.ends.size() == 2; });
  stream(from, from.end(), to.end(), 20);
}

}  // namespace
}  // namespace penstock::testing
