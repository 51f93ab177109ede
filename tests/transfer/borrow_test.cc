// A changed version is built from the blocks of the one before.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <string>

#include "base/digest.h"
#include "base/units.h"
#include "block_work.h"
#include "rig.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

class Borrowing : public Rig {
 protected:
  void SetUp() override { ASSERT_TRUE(done(file("f", earlier))); }
  /// Patches the second block, and appends.
  Work change(bool is_local_too) {
    return on_loan(on_loan(file("f", later), {extent_of_block(0), std::nullopt, is_local_too}),
                   {extent_of_block(2), std::nullopt, is_local_too});
  }

  const std::string earlier = noise(3 * kMiB + 77);
  const std::string later = std::string(earlier).replace(kMiB + 9, 5, "patch").append("more");
};

TEST_F(Borrowing, OnlyTheChangedBlocksAreSentAndTheEarlierFileIsLeftAsItWas) {
  ASSERT_EQ(::link(there("f").c_str(), there("earlier").c_str()), 0);
  const Work work = change(false);
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(holds("f", later));
  EXPECT_TRUE(holds("earlier", earlier));
  EXPECT_EQ(retry(work).kind, Kind::done);
  EXPECT_TRUE(holds("f", later));
  EXPECT_EQ(source().sent_bytes() - earlier.size(), later.size() - 2 * kMiB);
  EXPECT_EQ(source().sender->status().mismatches, 0);
}

TEST_F(Borrowing, FromAChangedOrMissingFileIsRefusedUntilThatIsBack) {
  const Work work = change(false);
  for (const std::string& other :
       {std::string(earlier).replace(2 * kMiB, 3, "rot"), earlier.substr(0, 2 * kMiB + 5)}) {
    write_file(there("f"), other);
    EXPECT_TRUE(refused(work, ESTALE));
    EXPECT_TRUE(mentions(await(work.operation.id).error.message, format_bytes(2 * kMiB)));
    EXPECT_TRUE(holds("f", other));
  }
  ASSERT_EQ(::unlink(there("f").c_str()), 0);
  EXPECT_TRUE(refused(work, ESTALE));
  run_until([&] { return listing().empty(); });

  write_file(there("elsewhere"), earlier);
  ASSERT_EQ(::symlink("elsewhere", there("f").c_str()), 0);
  EXPECT_TRUE(refused(work, ESTALE));
  ASSERT_EQ(::rename(there("elsewhere").c_str(), there("f").c_str()), 0);
  EXPECT_EQ(retry(work).kind, Kind::done);
  EXPECT_TRUE(holds("f", later));
}

TEST_F(Borrowing, WhatIsLocalTooIsSentIfItCannotBeBorrowed) {
  overwrite_at(there("f"), 2 * kMiB, "rot");
  ASSERT_TRUE(done(change(true)));
  EXPECT_TRUE(holds("f", later));
  EXPECT_EQ(source().sent_bytes() - earlier.size(), later.size() - kMiB);
  ASSERT_EQ(::unlink(there("f").c_str()), 0);
  ASSERT_TRUE(done(change(true)));
  EXPECT_TRUE(holds("f", later));
}

}  // namespace
}  // namespace penstock::testing
