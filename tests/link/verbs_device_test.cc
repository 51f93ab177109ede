// The limits and faults of an adapter, on the strict fake one.

#include "link/frame.h"
#include "link/rdma/errors.h"
#include "link/rdma/ports.h"
#include "verbs_rig.h"

namespace penstock::testing {
namespace {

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

}  // namespace
}  // namespace penstock::testing
