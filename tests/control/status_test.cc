#include <string>
#include <vector>

#include "control/snapshot.h"
#include "support/expect.h"

namespace penstock::testing {
namespace {

control::Snapshot troubled_snapshot() {
  control::MountSnapshot mount{
      .path = "/mnt/\"out\"\n\xff", .to = "h:1/data", .obstacles = {"the peer is away"}};
  mount.spool.by_state.at(static_cast<size_t>(spool::FileState::held)) = {.files = 2, .bytes = 10};
  mount.spool.by_state.at(static_cast<size_t>(spool::FileState::queued)) = {.files = 1, .bytes = 1000};
  mount.spool.missing_since_ns = mount.spool.oldest_undelivered_ns = 1'000'000'000;
  mount.sender.link.completion_errors["retry_exc_err"] = 3;
  mount.bytes_per_second = 100;
  control::ReceiverSnapshot receiver{.listen = "h:1"};
  receiver.status.exports = {{.name = "data", .path = "/data", .problem = "it is not mounted"}};
  return {.taken_ns = 43'000'000'000, .mounts = {mount}, .receiver = receiver};
}

TEST(Status, EveryProblemComesWithItsRemedy) {
  const std::vector<std::string> problems = control::all_problems(troubled_snapshot());
  ASSERT_EQ(problems.size(), 4U);
  EXPECT_TRUE(mentions(problems[0], "the peer is away"));
  EXPECT_TRUE(mentions(problems[1], "penstock acknowledge"));
  EXPECT_TRUE(mentions(problems[2], "2 files are held"));
  EXPECT_TRUE(mentions(problems[2], "penstock ls --state held"));
  EXPECT_EQ(problems[3], "export data: it is not mounted");
  EXPECT_TRUE(mentions(control::status_line(troubled_snapshot()), "4 problems"));
}

TEST(Status, AnyNameStaysTextInJson) {
  const std::string json = control::status_json(troubled_snapshot());
  EXPECT_TRUE(mentions(json, R"("path": "/mnt/\"out\"\\x0a\\xff")"));
  EXPECT_TRUE(mentions(json, R"("transport": null)"));
  EXPECT_TRUE(mentions(json, R"("seconds_left": 11)"));
}

TEST(Status, FiguresThatAreUnknownDoNotPassForAnEmptyBacklog) {
  const control::Snapshot snapshot{.mounts = {{.path = "/m", .is_stale = true}}};
  EXPECT_TRUE(mentions(control::status_json(snapshot), R"("seconds_left": null)"));
  EXPECT_TRUE(mentions(control::status_line(snapshot), "backlog unknown"));
  const std::string text = control::metrics_text(snapshot);
  EXPECT_TRUE(mentions(text, "penstock_figures_stale{mount=\"/m\"} 1\n"));
  EXPECT_FALSE(mentions(text, "penstock_files{"));
  EXPECT_FALSE(mentions(text, "penstock_pending_operations{"));
}

TEST(Metrics, LabelsAreEscapedAndValuesRight) {
  const std::string text = control::metrics_text(troubled_snapshot());
  const std::string mount = R"({mount="/mnt/\"out\"\\x0a\\xff")";
  EXPECT_TRUE(mentions(text, "penstock_files" + mount + ",state=\"held\"} 2\n"));
  EXPECT_TRUE(mentions(text, "penstock_oldest_undelivered_age_seconds" + mount + "} 42\n"));
  EXPECT_TRUE(mentions(text, "penstock_completion_errors_total" + mount + ",status=\"retry_exc_err\"} 3\n"));
  EXPECT_TRUE(mentions(text, "penstock_problems 4\n"));
}

}  // namespace
}  // namespace penstock::testing
