#include "base/quantities.h"

#include <chrono>

#include "base/units.h"
#include "support/expect.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

TEST(Quantities, SizesAreReadAsPeopleTypeThem) {
  for (const char* text :
       {"100G", "100g", "100 GiB", "100gib", " 100Gi ", "100\u00a0GiB", "102400M", "107_374_182_400"}) {
    EXPECT_EQ(must(parse_size(text)), 100 * kGiB) << text;
  }
  EXPECT_EQ(must(parse_size("100 GB")), 100'000'000'000U);
  EXPECT_EQ(must(parse_size("1.5T")), 1536 * kGiB);
  EXPECT_EQ(must(parse_size("Unlimited")), 0U);
  for (const char* text :
       {"", "G", "-1", "1,5G", "1.2.3G", "1e3", "10 Gbit", "100 Gigs", "99999P", "0.5", "0.0001K", "nan"}) {
    EXPECT_EQ(code_of(parse_size(text)), EINVAL) << text;
  }
}

TEST(Quantities, RatesTellBitsFromBytes) {
  EXPECT_EQ(must(parse_rate("10MiB/s")), 10 * kMiB);
  EXPECT_EQ(must(parse_rate("10 mb/s")), 10'000'000U);
  EXPECT_EQ(must(parse_rate("10 Gbit/s")), 1'250'000'000U);
  EXPECT_TRUE(mentions(parse_rate("10 Gb/s").error().message, R"("10 Gbit/s" or "10 GB/s")"));
  EXPECT_EQ(code_of(parse_rate("10 Gbps")), EINVAL);
}

TEST(Quantities, DurationsAreSecondsUnlessTheySayOtherwise) {
  EXPECT_EQ(must(parse_duration("30")), 30s);
  EXPECT_EQ(must(parse_duration("0.25")), 250ms);
  EXPECT_EQ(must(parse_duration("250MS")), 250ms);
  EXPECT_EQ(must(parse_duration("5 Minutes")), 5min);
  EXPECT_EQ(must(parse_duration("1h 30min")), 90min);
  EXPECT_GT(must(parse_duration("99999999999999999999")), 24h * 365);
  for (const char* text : {"", "s", "-1", "1h 30", "5 fortnights", "1:30", "inf"}) {
    EXPECT_EQ(code_of(parse_duration(text)), EINVAL) << text;
  }
}

}  // namespace
}  // namespace penstock::testing
