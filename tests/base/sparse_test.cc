#include "base/sparse.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/units.h"

namespace penstock {
namespace {

using Ranges = std::vector<std::pair<uint64_t, uint64_t>>;

Ranges ranges_of(const std::vector<Extent>& extents) {
  Ranges ranges;
  for (const Extent extent : extents) ranges.emplace_back(extent.offset, extent.end());
  return ranges;
}

TEST(Sparse, ExtentsThatTouchOrOverlapAreUnited) {
  EXPECT_EQ(ranges_of(united({{20, 5}, {0, 10}, {2, 3}, {10, 1}})), (Ranges{{0, 11}, {20, 25}}));
}

TEST(Sparse, AnExtentIsCutToTheRangeAskedFor) {
  const std::vector<Extent> extents = {{0, 10}, {20, 10}};
  EXPECT_EQ(ranges_of({first_within(extents, 5, 100).value()}), (Ranges{{5, 10}}));
  EXPECT_EQ(ranges_of({first_within(extents, 10, 25).value()}), (Ranges{{20, 25}}));
  EXPECT_FALSE(first_within(extents, 10, 20));
  EXPECT_FALSE(first_within(extents, 30, 100));
}

TEST(Sparse, AShortFileIsNoHoleAndASearchCanBeEnded) {
  const Fd file(::memfd_create("sparse", MFD_CLOEXEC));
  ASSERT_TRUE(write_at(file.get(), bytes_of("data"), 0));
  EXPECT_EQ(ranges_of(find_data(file.get(), 4).value()), (Ranges{{0, 4}}));
  EXPECT_EQ(find_data(file.get(), kMiB).error().code, ENODATA);
  EXPECT_EQ(find_data(file.get(), 4, [] { return false; }).error().code, ECANCELED);
}

}  // namespace
}  // namespace penstock
