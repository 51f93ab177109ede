// What is peculiar to RDMA and holds on any adapter: the strict fake one, Soft-RoCE and Soft-iWARP.

#include "link/rdma/verbs.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "link/rdma/carrier.h"
#include "link/rdma/ports.h"
#include "verbs_rig.h"

namespace penstock::testing {
namespace {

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

}  // namespace
}  // namespace penstock::testing
