// Making a connection on fabrics that lose, reject or delay it, on the strict fake adapter.

#include "link/rdma/ports.h"
#include "verbs_rig.h"

namespace penstock::testing {
namespace {

TEST_F(StrictVerbs, DataMayArriveBeforeTheConnectionIsEstablished) {
  fabric_->change([](Behaviour& b) { b.loses_last_handshake_packet = true; });
  Node& to = receiver();
  Node& from = linked_sender(to);
  EXPECT_EQ(fabric_->half_established(), 0U);
  stream(from, from.end(), to.end(), 10);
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

}  // namespace
}  // namespace penstock::testing
