#include "bench/diagnosis.h"

#include "base/units.h"
#include "support/expect.h"

namespace penstock::testing {
namespace {

/// A path on which every part does 10 GiB/s, and the whole 9.
class BenchDiagnosis : public ::testing::Test {
 protected:
  /// Makes `part` the slowest, with the whole close behind it.
  std::string with_slow(uint64_t bench::Measurement::* part, size_t processors = 64) {
    bench::Measurement found = found_;
    found.whole_rate = kGiB;
    found.*part = kGiB + kMiB;
    const bench::Diagnosis diagnosis = bench::diagnose(found, options_, processors);
    advice_ = diagnosis.advice;
    return diagnosis.bottleneck + ": " + diagnosis.setting;
  }

  bench::Measurement found_{.transport = link::Transport::rdma,
                            .window_bytes = 64 * kMiB,
                            .link_rate = 10 * kGiB,
                            .source_read_rate = 10 * kGiB,
                            .destination_rate = 10 * kGiB};
  send::Options options_{.link = {.workers = 8}};
  std::string advice_;
};

TEST_F(BenchDiagnosis, NamesTheSlowestDisk) {
  EXPECT_EQ(with_slow(&bench::Measurement::source_read_rate), "source disk: spool");
  EXPECT_EQ(with_slow(&bench::Measurement::destination_rate), "destination disk: path");
}

TEST_F(BenchDiagnosis, NamesWhatWouldMakeTheLinkFaster) {
  const auto link = &bench::Measurement::link_rate;
  EXPECT_EQ(with_slow(link), "link: workers");
  EXPECT_EQ(with_slow(link, 16), "link: to");
  options_.link.encrypt = true;
  EXPECT_EQ(with_slow(link, 16), "link: encrypt");
  found_.transport = link::Transport::tcp;
  found_.fallback_reason = "no device";
  EXPECT_EQ(with_slow(link), "link: transport");
  EXPECT_TRUE(mentions(advice_, "no device"));
  found_.idle_addresses = 1;
  EXPECT_EQ(with_slow(link), "link: to");
}

TEST_F(BenchDiagnosis, BlamesWindowOrWorkersWhenEachPartIsFast) {
  const auto whole = &bench::Measurement::whole_rate;
  EXPECT_EQ(with_slow(whole), "daemons: workers");
  EXPECT_EQ(with_slow(whole, 16), "daemons: ");
  found_.window_bytes = 16 * kMiB;
  EXPECT_EQ(with_slow(whole), "daemons: buffer_count");
  EXPECT_TRUE(mentions(advice_, "buffer_count = 104"));
  found_.message_bytes = 4 * kKiB;
  EXPECT_EQ(with_slow(whole), "daemons: buffer_size");
}

TEST_F(BenchDiagnosis, FiguresThatContradictEachOtherNameNothing) {
  found_.destination_rate = kMiB;
  EXPECT_EQ(with_slow(&bench::Measurement::whole_rate), "unknown: ");
}

TEST_F(BenchDiagnosis, ALowerRateLimitComesFirst) {
  options_.rate_limit_bytes_per_second = kMiB;
  EXPECT_EQ(with_slow(&bench::Measurement::link_rate), "rate limit: rate_limit");
}

}  // namespace
}  // namespace penstock::testing
