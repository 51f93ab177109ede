#include "base/text.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/units.h"
#include "support/expect.h"

namespace penstock::testing {
namespace {

TEST(Text, AnyNameBecomesOneLineOfUtf8) {
  EXPECT_EQ(printable("na\u00efve \u6587"), "na\u00efve \u6587");
  EXPECT_EQ(printable("a\nb\x1b\\"), R"(a\x0ab\x1b\\)");
  EXPECT_EQ(printable("\xff\xc0\x80\xed\xa0\x80\xe6"), R"(\xff\xc0\x80\xed\xa0\x80\xe6)");
}

TEST(Text, SizesAndTimesReadNaturally) {
  EXPECT_EQ(format_bytes(8 * kMiB), "8 MiB");
  EXPECT_EQ(format_bytes(1536 * kMiB), "1.5 GiB");
  EXPECT_EQ(format_time(-1), "1969-12-31T23:59:59Z");
}

TEST(Path, WithinRespectsComponents) {
  EXPECT_TRUE(is_within("a/b", "a"));
  EXPECT_TRUE(is_within("a", ""));
  EXPECT_FALSE(is_within("ab", "a"));
}

}  // namespace
}  // namespace penstock::testing
