#include "base/sparse.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "support/files.h"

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

TEST(Sparse, GapsAreCutOutOfExtents) {
  const auto rest = [](const std::vector<Extent>& gaps) {
    return ranges_of(without(std::vector<Extent>{{0, 10}, {20, 10}}, gaps));
  };
  EXPECT_EQ(rest({}), (Ranges{{0, 10}, {20, 30}}));
  EXPECT_EQ(rest({{10, 10}, {30, 5}}), (Ranges{{0, 10}, {20, 30}}));
  EXPECT_EQ(rest({{2, 2}, {4, 1}, {7, 1}}), (Ranges{{0, 2}, {5, 7}, {8, 10}, {20, 30}}));
  EXPECT_EQ(rest({{0, 1}, {5, 20}, {29, 9}}), (Ranges{{1, 5}, {25, 29}}));
  EXPECT_EQ(rest({{0, 30}}), Ranges{});
}

TEST(Sparse, AnAppendedExtentJoinsTheLastIfTheyTouch) {
  std::vector<Extent> extents;
  for (const Extent next : {Extent{0, 10}, {2, 3}, {10, 1}, {12, 1}}) append_extent(extents, next);
  EXPECT_EQ(ranges_of(extents), (Ranges{{0, 11}, {12, 13}}));
}

TEST(Sparse, APunchedHoleIsNoDataAndKeepsTheSize) {
  const Fd file(::memfd_create("sparse", MFD_CLOEXEC));
  ASSERT_TRUE(write_at(file.get(), std::vector(8 * kMiB, std::byte{1}), 0));
  ASSERT_TRUE(punch_hole(file.get(), {2 * kMiB, 2 * kMiB}));
  ASSERT_TRUE(punch_hole(file.get(), {6 * kMiB, 4 * kMiB}));
  ASSERT_TRUE(punch_hole(file.get(), {0, 0}));
  EXPECT_EQ(ranges_of(data_in(file.get(), {1, 9 * kMiB})), (Ranges{{1, 2 * kMiB}, {4 * kMiB, 6 * kMiB}}));
  EXPECT_EQ(::lseek(file.get(), 0, SEEK_END), 8 * kMiB);
}

TEST(Sparse, ARangeIsCopiedToTheSamePlaceOnAnyFileSystem) {
  const testing::TempDir directory;
  const Fd in_memory(::memfd_create("sparse", MFD_CLOEXEC));
  const Fd beside = open_path(directory / "from", O_RDWR | O_CREAT, 0600).value();
  for (const int from : {beside.get(), in_memory.get()}) {
    ASSERT_TRUE(write_at(from, bytes_of("0123456789"), 0));
    testing::write_file(directory / "to", "abcde");
    const Fd to = open_path(directory / "to", O_RDWR).value();
    EXPECT_TRUE(copy_range(from, to.get(), {1, 2}));
    EXPECT_TRUE(copy_range(from, to.get(), {6, 2}));
    EXPECT_TRUE(copy_range(from, to.get(), {99, 0}));
    EXPECT_EQ(testing::read_file(directory / "to"), std::string("a12de\0"
                                                                "67",
                                                                8));
    EXPECT_EQ(copy_range(from, to.get(), {8, 3}).error().code, ENODATA);
  }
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
