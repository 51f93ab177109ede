// What a change may replace at the destination.

#include "base/path.h"
#include "rig.h"

namespace penstock::testing {
namespace {

constexpr int kAppend = O_WRONLY | O_CREAT | O_APPEND;
constexpr int kInPlace = O_WRONLY | O_CREAT;

class Unseen : public ::testing::Test {
 protected:
  void plant(const std::string& path, std::string_view content) {
    write_file(rig_.directory / ("destination/" + path), content);
  }

  void put_at(std::string_view path, int flags, uint64_t offset, std::string_view data,
              std::optional<uint64_t> new_size = {}) {
    spool::Handle* const handle = must(rig_.open(path, flags));
    if (!data.empty()) must(rig_.write(handle, offset, data));
    if (new_size) must(rig_.files().truncate(rig_.call, must(rig_.stat(path)).node, handle, *new_size));
    must(rig_.close(handle));
  }

  /// What the destination has under `path` after a wait, and whether that wait failed.
  std::string outcome(const std::string& path) {
    const bool delivered = rig_.delivers({path});
    return rig_.arrived(path) + (delivered ? "" : " (blocked)");
  }

  Rig rig_;
};

TEST_F(Unseen, OnlyAWriterThatWouldHaveWipedTheOldContentReplacesIt) {
  struct Case {
    int flags;
    uint64_t offset;
    std::string data;
    std::optional<uint64_t> new_size;
    std::string expected;
  };
  const std::string spared = "old (blocked)";
  const std::vector<Case> cases = {
      {kInPlace, 0, "", {}, spared},
      {kAppend, 0, "longer", {}, spared},
      {O_RDWR | O_CREAT, 0, "longer", {}, spared},
      {O_RDWR | O_CREAT, 0, "longer", 6, spared},
      {kInPlace, 0, "x", {}, spared},
      {kInPlace, 1, "longer", {}, spared},
      {kInPlace, 0, "", 100, spared},
      {kInPlace, 0, "new", {}, "new"},
      {kInPlace, 0, "x", 1, "x"},
      {O_RDWR | O_CREAT, 0, "", 0, ""},
      {kInPlace | O_TRUNC, 0, "x", {}, "x"},
      {kAppend | O_EXCL, 0, "x", {}, "x"},
  };
  for (size_t index = 0; index < cases.size(); ++index) {
    const Case& one = cases[index];
    const std::string path = std::to_string(index);
    plant(path, "old");
    put_at(path, one.flags, one.offset, one.data, one.new_size);
    EXPECT_EQ(outcome(path), one.expected) << "case " << index;
  }
}

TEST_F(Unseen, ALaterWriterGoesOnFromWhatTheEarlierOnesMeant) {
  for (const char* const path : {"appended", "overwritten", "read", "truncated"}) {
    plant(path, "old");
    put_at(path, kInPlace, 0, "");
  }
  put_at("appended", kAppend, 0, "longer");
  put_at("overwritten", kInPlace, 0, "longer");
  must(rig_.read("read"));
  put_at("read", kInPlace, 0, "longer");
  put_at("truncated", kInPlace | O_TRUNC, 0, "x");
  rig_.stop();
  rig_.start();
  EXPECT_EQ(outcome("appended"), "old (blocked)");
  EXPECT_EQ(outcome("overwritten"), "longer");
  EXPECT_EQ(outcome("read"), "old (blocked)");
  EXPECT_EQ(outcome("truncated"), "x");
}

TEST_F(Unseen, ABlockedFileCanBeRewrittenRenamedPublishedOrDiscarded) {
  for (const char* const path : {"rewritten", "renamed", "published", "discarded"}) {
    plant(path, "old");
    put_at(path, kAppend, 0, "x");
  }
  plant("target", "old");
  ASSERT_EQ(rig_.wait().failure_count, 4U);
  put_at("rewritten", kInPlace | O_TRUNC, 0, "y");
  must(rig_.rename("renamed", "target"));
  must(rig_.admin().publish(rig_.caller, "published"));
  must(rig_.admin().discard(rig_.caller, "discarded"));
  EXPECT_TRUE(rig_.delivers());
  EXPECT_EQ(rig_.arrived("rewritten") + rig_.arrived("target") + rig_.arrived("published"), "yxx");
  EXPECT_EQ(rig_.arrived("renamed") + rig_.arrived("discarded"), "oldold");
}

TEST_F(Unseen, ANameRemovedThroughTheMountIsOursEvenBelowARenamedOrRemovedDirectory) {
  rig_.destination.set({.allow_delete = false});
  for (const char* const directory : {"moved", "removed"}) {
    must(rig_.mkdir(directory));
    must(rig_.store(join_path(directory, "f"), "ours"));
  }
  ASSERT_TRUE(rig_.delivers());
  must(rig_.remove("moved/f"));
  must(rig_.rename("moved", "there"));
  must(rig_.remove("removed/f"));
  must(rig_.remove("removed"));
  ASSERT_TRUE(rig_.delivers());
  must(rig_.mkdir("removed"));
  for (const char* const path : {"there/f", "removed/f"}) {
    put_at(path, kAppend, 0, "x");
    EXPECT_EQ(outcome(path), "x");
  }
}

TEST_F(Unseen, AnAppendSparesWhatHasReplacedTheDeliveredFile) {
  must(rig_.store("f", "ours"));
  spool::Handle* const reader = must(rig_.open("f", O_RDONLY));  // The spool keeps its copy for this.
  ASSERT_TRUE(rig_.delivers());
  plant("f", "theirs");
  put_at("f", kAppend, 4, "x");
  must(rig_.close(reader));
  EXPECT_EQ(outcome("f"), "theirs (blocked)");
}

TEST_F(Unseen, ARemovalSparesWhatHasReplacedTheDeliveredFileUntilItIsPublished) {
  must(rig_.store("f", "ours"));
  ASSERT_TRUE(rig_.delivers());
  plant("f", "them");
  must(rig_.remove("f"));
  EXPECT_FALSE(rig_.delivers());
  EXPECT_EQ(rig_.arrived("f"), "them");
  EXPECT_EQ(must(rig_.admin().publish(rig_.caller, "f")), 1U);
  EXPECT_TRUE(rig_.delivers());
  EXPECT_EQ(rig_.arrived("f"), "(absent)");
}

}  // namespace
}  // namespace penstock::testing
