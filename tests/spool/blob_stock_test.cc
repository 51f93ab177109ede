// Blobs that are made ahead of a run of new files.

#include "rig.h"

namespace penstock::testing {
namespace {

/// Stores files, each with its name as content, until there are spares. Returns how many.
size_t store_until_stocked(Rig& rig) {
  size_t count = 0;
  for (; count < 5000 && rig.blobs().size() == count; ++count)
    must(rig.store(std::to_string(count), std::to_string(count)));
  EXPECT_LT(count, 5000U);
  return count;
}

TEST(BlobStock, SparesServeNewFilesAndGoWhenNoMoreCome) {
  Rig rig;
  size_t count = store_until_stocked(rig);
  for (const size_t end = count + 100; count < end; ++count)
    must(rig.store(std::to_string(count), std::to_string(count)));
  must(rig.store(std::to_string(count - 1), "newer"));
  ASSERT_TRUE(rig.delivers());
  for (size_t i = 0; i < count - 1; ++i) EXPECT_EQ(rig.arrived(std::to_string(i)), std::to_string(i));
  EXPECT_EQ(rig.arrived(std::to_string(count - 1)), "newer");
  EXPECT_TRUE(comes_true([&] { return rig.blobs().empty(); }));
  EXPECT_EQ(rig.blobs(), Lines{});
}

TEST(BlobStock, AStopLeavesNoSpares) {
  Rig rig;
  const size_t count = store_until_stocked(rig);
  rig.stop();
  EXPECT_EQ(rig.blobs().size(), count);
}

}  // namespace
}  // namespace penstock::testing
