// What is peculiar to RDMA: on the strict fake device, and where Soft-RoCE can show it, on that too.

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <future>

#include "fake_verbs.h"
#include "link/frame.h"
#include "link/rdma/carrier.h"
#include "link/rdma/errors.h"
#include "link/rdma/ports.h"
#include "rig.h"

namespace penstock::testing {
namespace {

using Behaviour = FakeFabric::Behaviour;

/// Makes the locked-memory limit bind even root. This comes before every test, because the kernel refuses an
/// open device to a thread whose credentials have changed since.
class WithoutLockingPrivilege : public ::testing::Environment {
  void SetUp() override {
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    ::setrlimit(RLIMIT_MEMLOCK, &unlimited);  // An ordinary user keeps the limit that was given.
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    CHECK(::syscall(SYS_capget, &header, sets.data()) == 0);
    sets[0].effective &= ~(1U << CAP_IPC_LOCK);
    CHECK(::syscall(SYS_capset, &header, sets.data()) == 0);
  }
};
[[maybe_unused]] const auto* const kEnvironment =
    ::testing::AddGlobalTestEnvironment(new WithoutLockingPrivilege);

class LockedMemoryLimit {
 public:
  explicit LockedMemoryLimit(rlim_t bytes) {
    CHECK(::getrlimit(RLIMIT_MEMLOCK, &limit_) == 0);
    const rlimit lower{bytes, limit_.rlim_max};
    CHECK(::setrlimit(RLIMIT_MEMLOCK, &lower) == 0);
  }
  ~LockedMemoryLimit() { ::setrlimit(RLIMIT_MEMLOCK, &limit_); }

 private:
  rlimit limit_{};
};

link::Settings choosing(link::TransportChoice transport) {
  link::Settings settings = test_settings();
  settings.transport = transport;
  return settings;
}

class AnyVerbs : public Rig, public ::testing::WithParamInterface<Wire> {
 protected:
  AnyVerbs() : Rig(GetParam()) { chooses_transport_ = true; }
  const link::rdma::Verbs& verbs() const {
    return fabric_ ? FakeFabric::verbs() : link::rdma::system_verbs();
  }
  bool is_iwarp() const { return must(link::rdma::port_for_listening(verbs(), {host_})).fabric == "iWARP"; }
};

TEST_P(AnyVerbs, OneAddressServesBothTransportsAndAutoPrefersVerbs) {
  if (is_iwarp()) GTEST_SKIP() << "Soft-iWARP shares its ports with TCP";
  Node& to = receiver(choosing(link::TransportChoice::automatic));
  Node& fast = linked_sender(to, choosing(link::TransportChoice::automatic));
  EXPECT_EQ(fast.end().link->transport(), link::Transport::rdma);
  EXPECT_EQ(fast.dialer->fallback_reason(), "");
  Node& plain = linked_sender(to, choosing(link::TransportChoice::tcp));
  EXPECT_EQ(plain.end().link->transport(), link::Transport::tcp);
  stream(fast, fast.end(), *to.ends[0], 10);
  stream(plain, plain.end(), *to.ends[1], 10);
}

TEST_P(AnyVerbs, AGivenPortServesBothTransportsOrNeither) {
  if (is_iwarp()) GTEST_SKIP() << "Soft-iWARP shares its ports with TCP";
  Node& plain = receiver(choosing(link::TransportChoice::tcp));
  const uint16_t port = plain.listener->port();
  Node& to = receiver(choosing(link::TransportChoice::automatic));
  to.listener.reset();
  EXPECT_EQ(code_of(to.endpoint->listen({host_, port}, to)), EADDRINUSE);
  plain.listener.reset();
  to.listener = must(to.endpoint->listen({host_, port}, to));
  linked_sender(to, choosing(link::TransportChoice::rdma));
  linked_sender(to, choosing(link::TransportChoice::tcp));
}

TEST_P(AnyVerbs, AutoFallsBackAndSaysWhyButADemandNeverDoes) {
  if (is_iwarp()) GTEST_SKIP() << "Soft-iWARP shares its ports with TCP";
  Node& to = receiver(choosing(link::TransportChoice::tcp));
  Node& demanding = sender(to.listener->port(), choosing(link::TransportChoice::rdma));
  Node& easy = linked_sender(to, choosing(link::TransportChoice::automatic));
  EXPECT_EQ(easy.end().link->transport(), link::Transport::tcp);
  EXPECT_TRUE(mentions(easy.dialer->fallback_reason(), "nobody listens"));
  run_until([&] { return demanding.failures.size() >= 2; });
  EXPECT_TRUE(mentions(demanding.failures[0].message, "nobody listens"));
  EXPECT_TRUE(demanding.ends.empty());
}

TEST_P(AnyVerbs, APortAtWhichNobodyListensIsNamedAsSuch) {
  Node& from = sender(claim_port(), choosing(link::TransportChoice::rdma));
  run_until([&] { return !from.failures.empty(); });
  EXPECT_TRUE(mentions(from.failures[0].message, "nobody listens"));
}

TEST_P(AnyVerbs, AutoReachesAReceiverThatServesOnlyVerbs) {
  Node& to = receiver(choosing(link::TransportChoice::rdma));
  Node& from = linked_sender(to, choosing(link::TransportChoice::automatic));
  EXPECT_EQ(from.end().link->transport(), link::Transport::rdma);
}

TEST_P(AnyVerbs, ALoopbackAddressGetsNoRdmaAndADemandIsRefused) {
  host_ = fabric_ ? FakeFabric::kLoopbackHost : "127.0.0.1";
  Node& to = receiver(choosing(link::TransportChoice::automatic));
  EXPECT_TRUE(mentions(to.listener->rdma_problem(), "is a loopback address"));
  Node& from = linked_sender(to, choosing(link::TransportChoice::automatic));
  EXPECT_EQ(from.end().link->transport(), link::Transport::tcp);
  EXPECT_TRUE(mentions(from.dialer->fallback_reason(), "is a loopback address"));
  const auto demanding = must(create_endpoint(choosing(link::TransportChoice::rdma), link::Role::receiving));
  EXPECT_EQ(code_of(demanding->listen({host_, 0}, to)), EADDRNOTAVAIL);
  EXPECT_EQ(code_of(link::rdma::port_for_listening(verbs(), {host_})), EADDRNOTAVAIL);
}

TEST_P(AnyVerbs, TooLittleLockedMemoryIsNamedWithItsFix) {
  if (fabric_) fabric_->change([](Behaviour& b) { b.limits_locked_memory = true; });
  const LockedMemoryLimit limit(64 * kKiB);
  const auto demanded = create_endpoint(choosing(link::TransportChoice::rdma), link::Role::sending);
  ASSERT_EQ(code_of(demanded), ENOMEM);
  Node& to = receiver(choosing(link::TransportChoice::automatic));
  Node& from = linked_sender(to, choosing(link::TransportChoice::automatic));
  for (const std::string& text :
       {demanded.error().message, to.listener->rdma_problem(), from.dialer->fallback_reason()}) {
    EXPECT_TRUE(mentions(text, "MiB for RDMA: the locked-memory limit is 64 KiB"));
    EXPECT_TRUE(mentions(text, "LimitMEMLOCK=infinity"));
  }
}

TEST_P(AnyVerbs, AWildcardListenerServesTheDevice) {
  const std::string device_host = std::exchange(host_, "0.0.0.0");
  Node& to = receiver(choosing(link::TransportChoice::rdma));
  host_ = device_host;
  Node& from = linked_sender(to, choosing(link::TransportChoice::rdma));
  stream(from, from.end(), to.end(), 10);
}

TEST_P(AnyVerbs, TheProbeMapsAddressesToPorts) {
  EXPECT_FALSE(must(link::rdma::ports(verbs())).empty());
  for (const link::RdmaPort& port : {must(link::rdma::port_for_listening(verbs(), {host_})),
                                     must(link::rdma::port_for_listening(verbs(), {"0.0.0.0"})),
                                     must(link::rdma::port_for_dialing(verbs(), {host_}))}) {
    EXPECT_TRUE(port.active && port.state == "active" && !port.device.empty() && !port.fabric.empty());
    EXPECT_GE(port.max_message_bytes, kMiB);
  }
}

INSTANTIATE_TEST_SUITE_P(FakeVerbs, AnyVerbs, ::testing::Values(Wire::fake_verbs));
INSTANTIATE_TEST_SUITE_P(Rdma, AnyVerbs, ::testing::Values(Wire::rdma));

class StrictVerbs : public Rig {
 protected:
  StrictVerbs() : Rig(Wire::fake_verbs) {}
};

TEST_F(StrictVerbs, MessagesAreClampedToThePortsLimitWhateverTheSettingsSay) {
  link::Settings huge = test_settings();
  huge.buffer_bytes = 8 * kGiB;
  for (const uint32_t limit : {1U << 30, 1U << 20, 80U << 10}) {
    fabric_->change([&](Behaviour& b) { b.max_message_bytes = limit; });
    Node& to = receiver(huge);
    Node& from = linked_sender(to, huge);
    const size_t agreed = from.end().link->max_payload_bytes();
    EXPECT_EQ(agreed, limit == 1U << 30 ? kMiB : limit == 1U << 20 ? 512 * kKiB : 8 * kKiB);
    from.send(noise(link::kMaxCommandBytes), noise(agreed));
    run_until([&] { return to.end().received == 1; });
  }
  EXPECT_LT(fabric_->largest_message_bytes(), kMiB + 72 * kKiB);
}

TEST_F(StrictVerbs, APortTooSmallForAnyMessageIsRefused) {
  Node& to = receiver();
  fabric_->change([](Behaviour& b) { b.max_message_bytes = 64 * kKiB; });
  Node& from = sender(to.listener->port());
  run_until([&] { return !from.failures.empty(); });
  EXPECT_TRUE(mentions(from.failures[0].message, "fake0 carries messages of 64 KiB at most"));
}

TEST_F(StrictVerbs, AWindowDeeperThanTheSendQueueWaitsForSlots) {
  link::Settings deep = test_settings();
  deep.window = link::kMaxWindow;
  deep.links = 1;
  Node& to = receiver(deep);
  Node& from = linked_sender(to, deep);
  stream(from, from.end(), to.end(), 1000);
}

TEST_F(StrictVerbs, WorksOnIwarpWithTheSmallestWindow) {
  fabric_->change([](Behaviour& b) { b.iwarp = true; });
  link::Settings narrow = test_settings();
  narrow.window = 1;
  Node& to = receiver(narrow);
  Node& from = linked_sender(to, narrow);
  stream(from, from.end(), to.end(), 100);
  stream(to, to.end(), from.end(), 100);
  run_until([&] { return from.end().link->credits() > 0; });
  fabric_->change([](Behaviour& b) { b.calls_until_failure = 0; });
  from.send("refused with a negative errno");
  run_until([&] { return from.end().cause && to.end().cause; });
  EXPECT_TRUE(mentions(from.end().cause->message, "cannot post a message for RDMA: Invalid argument"));
}

TEST_F(StrictVerbs, DataMayArriveBeforeTheConnectionIsEstablished) {
  fabric_->change([](Behaviour& b) { b.loses_last_handshake_packet = true; });
  Node& to = receiver();
  Node& from = linked_sender(to);
  EXPECT_EQ(fabric_->half_established(), 0U);
  stream(from, from.end(), to.end(), 10);
}

TEST_F(StrictVerbs, AFailedCompletionIsOneCauseAndItsFlushesAreOnlyCounted) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  fabric_->change([](Behaviour& b) { b.blackhole = true; });
  for (int i = 0; i < 4; ++i) from.send("lost", "payload");
  ::testing::internal::CaptureStderr();
  fabric_->fail_sends(IBV_WC_RETRY_EXC_ERR, 0x81);
  run_until([&] { return from.end().cause && from.pools_full(); });
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "") << "the link's user logs the one cause";
  EXPECT_TRUE(mentions(from.end().cause->message, "the peer does not answer"));
  EXPECT_TRUE(mentions(from.end().cause->message, "status 12 retry_exc_err, vendor code 0x81"));
  auto errors = from.endpoint->counters().completion_errors;
  EXPECT_EQ(errors["retry_exc_err"], 1U);
  EXPECT_GE(errors["wr_flush_err"], 3U);
  EXPECT_EQ(to.end().received, 0U);

  // The receiver has heard nothing, and takes a new link while the old one lingers.
  fabric_->change([](Behaviour& b) { b.blackhole = false; });
  from.dialer->reconnect({});
  run_until([&] { return from.ends.size() == 2; });
  stream(from, from.end(), to.end(), 10);
}

TEST_F(StrictVerbs, AnAsynchronousFaultIsNamedBesideItsFlushes) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  fabric_->change([](Behaviour& b) { b.blackhole = true; });
  fabric_->break_queue_pairs();
  run_until([&] { return from.end().cause && to.end().cause; });
  for (const Node* const node : {&from, &to}) {
    EXPECT_TRUE(mentions(node->end().cause->message, ibv_event_type_str(IBV_EVENT_QP_FATAL)));
  }
}

TEST_F(StrictVerbs, AStuckTeardownKeepsItsBuffersAndStopsNothingElse) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  fabric_->change([](Behaviour& b) { b.destroy_blocks = true; });
  from.ends.clear();
  run_until([&] { return to.end().cause.has_value(); });
  from.dialer->reconnect({});
  run_until([&] { return !from.ends.empty(); });
  stream(from, from.end(), to.end(), 10);
  EXPECT_EQ(to.endpoint->receive_pool().available(), 0U);

  from.ends.clear();
  from.dialer->reconnect({});
  run_until([&] { return to.listener->waiting() == 1; });
  fabric_->change([](Behaviour& b) { b.destroy_blocks = false; });
  run_until([&] { return !from.ends.empty(); });
}

TEST_F(StrictVerbs, ARemovedDeviceIsLetGoAndServedAgainWhenItReturns) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  fabric_->change([](Behaviour& b) { b.blackhole = true; });
  from.send("in flight", "payload");
  fabric_->remove_device();
  run_until([&] { return fabric_->objects() == 0 && to.pools_full() && from.pools_full(); });
  EXPECT_TRUE(mentions(from.end().cause->message, "the device was removed"));
  EXPECT_TRUE(mentions(to.listener->rdma_problem(), "no usable RDMA device"));
  EXPECT_EQ(code_of(link::rdma::ports(FakeFabric::verbs())), ENODEV);
  EXPECT_EQ(code_of(create_endpoint(test_settings(), link::Role::sending)), ENODEV);

  from.dialer->reconnect({});
  fabric_->change([](Behaviour& b) { b.blackhole = false; });
  fabric_->add_device();
  run_until([&] { return from.ends.size() == 2; });
  EXPECT_EQ(to.listener->rdma_problem(), "");
  stream(from, from.end(), to.end(), 10);
}

TEST_F(StrictVerbs, ABondingFailoverRebuildsTheListener) {
  Node& to = receiver();
  Node& from = linked_sender(to);
  fabric_->change_address();
  run_until([&] { return from.end().cause && to.end().cause; });
  from.dialer->reconnect({});
  run_until([&] { return from.ends.size() == 2; });
}

TEST_F(StrictVerbs, AnUnansweredRequestMeetsOurOwnDeadlineAndFallsBack) {
  chooses_transport_ = true;
  Node& to = receiver();
  fabric_->change([](Behaviour& b) { b.blackhole = true; });
  link::Settings hasty = test_settings();
  hasty.timeouts.connect = 100ms;
  Node& from = linked_sender(to, hasty);
  EXPECT_TRUE(mentions(from.dialer->fallback_reason(), "no answer within 100 ms"));
}

TEST_F(StrictVerbs, AStandbyIsFoundAlsoIfItHasOnlyTcp) {
  chooses_transport_ = true;
  Node& to = receiver();
  Node& standby = receiver(choosing(link::TransportChoice::tcp), {test_key()}, claim_port());
  Node& from = sender({{host_, to.listener->port()}, {host_, standby.listener->port()}});
  run_until([&] { return from.dialer->ways()[1].state == link::Way::State::other_receiver; });
  EXPECT_EQ(from.end().link->transport(), link::Transport::rdma);
}

TEST_F(StrictVerbs, OneLostRequestDoesNotCostRdma) {
  chooses_transport_ = true;
  Node& to = receiver();
  fabric_->change([](Behaviour& b) { b.lost_requests = 1; });
  link::Settings hasty = test_settings();
  hasty.timeouts.connect = 1s;
  Node& from = linked_sender(to, hasty);
  EXPECT_EQ(fabric_->behaviour().lost_requests, 0U);
  EXPECT_EQ(from.end().link->transport(), link::Transport::rdma);
}

TEST_F(StrictVerbs, ASmallerMtuAtTheListenerIsFoundInTheHandshakeAndNamed) {
  chooses_transport_ = true;
  Node& to = receiver();
  link::Settings hasty = test_settings();
  hasty.timeouts.silence = 500ms;
  for (const size_t mtu : {1024, 2048}) {
    fabric_->change([&](Behaviour& b) { b.listener_mtu_bytes = mtu; });
    Node& from = linked_sender(to, hasty);
    EXPECT_EQ(from.end().link->transport(), link::Transport::tcp);
    EXPECT_TRUE(mentions(from.dialer->fallback_reason(), "the same MTU; packets from here carry 4096 bytes"));
  }
  EXPECT_EQ(must(link::rdma::port_for_dialing(FakeFabric::verbs(), {host_})).mtu_bytes, 4096U);
}

TEST_F(StrictVerbs, ACallThatBlocksStopsNeitherOtherLinksNorTheFallback) {
  chooses_transport_ = true;
  link::Settings roomy = test_settings();
  roomy.links = 3;
  Node& to = receiver(roomy);
  Node& earlier = linked_sender(to);
  link::Settings hasty = test_settings();
  hasty.timeouts.connect = 200ms;
  for (bool Behaviour::* const blocks : {&Behaviour::route_blocks, &Behaviour::connect_blocks}) {
    fabric_->change([&](Behaviour& b) { b.*blocks = true; });
    EXPECT_EQ(linked_sender(to, hasty).end().link->transport(), link::Transport::tcp);
    run_until([&] { return fabric_->blocked_calls() > 0; });
    stream(earlier, earlier.end(), *to.ends[0], 10);
    fabric_->change([&](Behaviour& b) { b.*blocks = false; });
    run_until([&] { return fabric_->blocked_calls() == 0 && fabric_->queue_pairs() == 2; });
  }
}

TEST_F(StrictVerbs, OnlyARejectionByThePeerItselfPointsToItsLog) {
  Node& to = receiver();
  fabric_->forge_next_request("not a head, but long enough");
  Node& from = sender(to.listener->port());
  run_until([&] { return !from.failures.empty(); });
  EXPECT_TRUE(mentions(from.failures[0].message, "Its log says why"));
  run_until([&] { return !from.ends.empty(); });
  for (const int status : {28, 10, 12}) {
    fabric_->change([&](Behaviour& b) { b.kernel_rejects_with = status; });
    Node& rejected = sender(to.listener->port());
    run_until([&] { return !rejected.failures.empty(); });
    EXPECT_TRUE(mentions(rejected.failures[0].message, "the peer's kernel turned the connection down"));
  }
}

TEST_F(StrictVerbs, ARefusalOnIwarpIsNotMistakenForItsFlushes) {
  fabric_->change([](Behaviour& b) { b.iwarp = true; });
  Node& from = sender(claim_port());
  run_until([&] { return from.failures.size() >= 3; });
  for (const Error& failure : from.failures) EXPECT_TRUE(mentions(failure.message, "nobody listens"));
}

TEST_F(StrictVerbs, ADeviceWithoutRdmaCmIsNotTakenForInfiniBand) {
  fabric_->change([](Behaviour& b) { b.lacks_rdma_cm = true; });
  const link::RdmaPort port = must(link::rdma::ports(FakeFabric::verbs())).back();
  EXPECT_TRUE(mentions(port.fabric, "EFA"));
  EXPECT_FALSE(port.active);
}

TEST_F(StrictVerbs, TheTrafficClassReachesTheListenerAsIwarpNeeds) {
  link::Settings settings = test_settings();
  settings.traffic_class = 106;
  receiver(settings);
  EXPECT_EQ(fabric_->traffic_class(), 106);
}

TEST_F(StrictVerbs, AnAddressWithoutADeviceIsExplained) {
  chooses_transport_ = true;
  host_ = FakeFabric::kNoDeviceHost;
  Node& to = receiver();
  EXPECT_TRUE(mentions(to.listener->rdma_problem(), "no RDMA device has the address 127.0.0.2"));
  EXPECT_TRUE(mentions(linked_sender(to).dialer->fallback_reason(), "IPoIB"));
  EXPECT_EQ(code_of(link::rdma::port_for_listening(FakeFabric::verbs(), {host_})), ENODEV);
  EXPECT_EQ(code_of(link::rdma::port_for_dialing(FakeFabric::verbs(), {host_})), EHOSTUNREACH);
  fabric_->change([](Behaviour& b) { b.port_down = true; });
  EXPECT_EQ(must(link::rdma::port_for_dialing(FakeFabric::verbs(), {"127.0.0.1"})).state, "down");
}

TEST_F(StrictVerbs, AForeignRequestIsRejectedBeforeItGetsAQueuePair) {
  Node& to = receiver();
  link::Settings patient = test_settings();
  patient.timeouts.first_backoff = patient.timeouts.longest_backoff = 1h;
  fabric_->forge_next_request("some other protocol");
  fabric_->change([](Behaviour& b) { b.destroy_blocks = true; });
  Node& from = sender(to.listener->port(), patient);
  run_until([&] { return !from.failures.empty(); });
  EXPECT_EQ(fabric_->queue_pairs(), 1U) << "the dialer's";
  EXPECT_EQ(to.endpoint->counters().refused_peers, 1U);
  from.dialer->try_now();
  run_until([&] { return !from.ends.empty(); });
}

TEST_F(StrictVerbs, TheTrafficClassReachesTheConnection) {
  link::Settings settings = test_settings();
  settings.traffic_class = 106;
  linked_sender(receiver(), settings);
  EXPECT_EQ(fabric_->traffic_class(), 106);
}

TEST_F(StrictVerbs, EachCallMayFailAndCostsOnlyThatConnection) {
  Node& to = receiver();
  const size_t idle_objects = fabric_->objects();
  Node& from = sender(to.listener->port());
  size_t calls = 0;
  for (bool failed = true; failed; ++calls) {
    fabric_->change([&](Behaviour& b) { b.calls_until_failure = calls; });
    from.dialer->connect();
    run_until([&] { return !from.ends.empty(); });
    from.send("hello", "payload");
    run_until([&] { return from.end().cause || (!to.ends.empty() && to.end().received > 0); });
    fabric_->change([&](Behaviour& b) { failed = !std::exchange(b.calls_until_failure, std::nullopt); });
    run_until([&] {
      from.ends.clear();
      to.ends.clear();
      return fabric_->objects() == idle_objects && from.pools_full() && to.pools_full();
    });
  }
  EXPECT_GT(calls, 40U);
}

TEST(CompletionStatus, EveryOneHasALabelAndACause) {
  for (int status = IBV_WC_LOC_LEN_ERR; status <= IBV_WC_GENERAL_ERR; ++status) {
    const Error error = link::rdma::completion_error(static_cast<ibv_wc_status>(status), 0x88);
    const std::string name = link::rdma::status_name(static_cast<ibv_wc_status>(status));
    EXPECT_TRUE(mentions(error.message, fmt::format("(status {} {}, vendor code 0x88)", status, name)));
    EXPECT_EQ(error.code, ECONNRESET);
  }
}

/// Faults that need the network of scripts/rdma-guest, and would harm a real one.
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
