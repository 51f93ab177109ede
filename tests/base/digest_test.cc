#include "base/digest.h"

#include <rapidcheck.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/file_hasher.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

Digest digest_of(const std::string& content) {
  FileHasher hasher;
  hasher.write(0, bytes_of(content));
  return must(hasher.finish(-1)).digest();
}

TEST(Digest, ABlockThatWasHashedApartCountsAsIfItHadBeenWritten) {
  const std::string zeros(kBlockBytes, '\0');
  const std::string padded = noise(100) + zeros.substr(100);
  for (const std::string& block : {noise(kBlockBytes), padded, zeros}) {
    for (const uint64_t offset : {kBlockBytes, kBlockBytes + 5}) {
      FileHasher hasher;
      hasher.write(0, bytes_of("begun"));
      hasher.write(offset, bytes_of(block), HashedBlock::of(bytes_of(block)));
      EXPECT_EQ(must(hasher.finish(-1)).digest(), digest_of("begun" + std::string(offset - 5, '\0') + block));
    }
  }
}

/// A position close to a block boundary, where mistakes live.
uint64_t pick_position() {
  return *rc::gen::element<uint64_t>(0, kBlockBytes - 3, 2 * kBlockBytes - 3) + *rc::gen::inRange(0, 7);
}

TEST(Digest, AnyHistoryGivesTheDigestOfTheFinalContent) {
  EXPECT_TRUE(rc::check([] {
    const TempDir directory;
    const Fd file = must(open_path(directory / "f", O_RDWR | O_CREAT, 0600));
    FileHasher hasher;
    for (int steps = *rc::gen::inRange(1, 12); steps > 0; --steps) {
      const Extent range{pick_position(), *rc::gen::element<uint64_t>(1, 2, 3, 5, kBlockBytes)};
      const int action = *rc::gen::resize(100, rc::gen::inRange(0, 8));
      if (action == 0) {
        hasher.resize(range.offset);
        RC_ASSERT(::ftruncate(file.get(), static_cast<off_t>(range.offset)) == 0);
      } else if (action == 1) {
        hasher = FileHasher(must(hasher.finish(file.get())));
      } else if (action == 2 && range.end() <= hasher.size_bytes()) {
        hasher.zero(range);
        must(write_at(file.get(), bytes_of(std::string(range.length, '\0')), range.offset));
      } else {
        const std::string data(range.length, static_cast<char>(action == 3 ? 0 : steps));
        if (action % 2 == 0) must(hasher.check_before_change(file.get(), range));
        hasher.write(range.offset, bytes_of(data));
        must(write_at(file.get(), bytes_of(data), range.offset));
      }
    }
    const Digest expected = digest_of(read_file(directory / "f"));
    RC_ASSERT(must(hasher.finish(file.get())).digest() == expected);
    RC_ASSERT(must(checksum_file(file.get(), hasher.size_bytes())).digest() == expected);
  }));
}

TEST(Digest, SizeAndPlaceOfBlocksMatter) {
  const std::string gap(kBlockBytes, '\0');
  EXPECT_NE(digest_of("a"), digest_of(std::string("a\0", 2)));
  EXPECT_NE(digest_of("a" + gap), digest_of(gap + "a"));
}

TEST(Digest, ARangeTouchesTheBlocksOfItsBytes) {
  const Checksum content{6 * kBlockBytes, {{0}, {2}, {3}, {5}}};
  using Indexes = std::vector<uint64_t>;
  const auto touched = [&](Extent range) {
    Indexes indexes;
    for (const Block& block : content.blocks_in(range)) indexes.push_back(block.index);
    return indexes;
  };
  EXPECT_EQ(touched({0, 9 * kBlockBytes}), (Indexes{0, 2, 3, 5}));
  EXPECT_EQ(touched(extent_of_block(2)), Indexes{2});
  EXPECT_EQ(touched({3 * kBlockBytes - 1, 2}), (Indexes{2, 3}));
  EXPECT_EQ(touched(extent_of_block(1)), Indexes{});
  EXPECT_EQ(touched(extent_of_block(6)), Indexes{});
  EXPECT_EQ(touched({5, 0}), Indexes{});
}

TEST(Digest, OtherBlocksTakeThePlaceOfThoseWithTheirIndex) {
  const Digest before = digest_of("before");
  const Digest after = digest_of("after");
  Checksum content{5 * kBlockBytes, {{1, before}, {2, before}}};
  content.replace(std::vector<Block>{{0, after}, {2, after}, {4, after}});
  content.replace({});
  EXPECT_EQ(content.blocks, (std::vector<Block>{{0, after}, {1, before}, {2, after}, {4, after}}));
  EXPECT_TRUE(content.has({2, after}));
  EXPECT_FALSE(content.has({2, before}));
  EXPECT_FALSE(content.has({3, after}));
}

TEST(Digest, AChangeThatWasNotSeenIsReadBack) {
  const TempDir directory;
  const Fd file = must(open_path(directory / "f", O_RDWR | O_CREAT, 0600));
  const std::string seen = noise(2 * kBlockBytes + 9);
  FileHasher hasher;
  hasher.write(0, bytes_of(seen));
  must(write_at(file.get(), bytes_of(seen), 0));
  // Two finished blocks, the one that is being filled, and one beyond the end.
  for (const uint64_t offset : {kBlockBytes - 3, 2 * kBlockBytes + 1, 4 * kBlockBytes + 5}) {
    must(write_at(file.get(), bytes_of("unseen"), offset));
    hasher.make_stale({offset, 6});
    EXPECT_FALSE(hasher.finished_block(offset / kBlockBytes));
  }
  EXPECT_EQ(must(hasher.finish(file.get())).digest(), digest_of(read_file(directory / "f")));
}

TEST(Digest, AppendingToADamagedBlockIsRefused) {
  const TempDir directory;
  write_file(directory / "f", "good");
  const Fd file = must(open_path(directory / "f", O_RDONLY));
  FileHasher hasher(must(checksum_file(file.get(), 4)));
  write_file(directory / "f", "evil");
  EXPECT_EQ(code_of(hasher.check_before_change(file.get(), {4, 1})), EBADMSG);
  EXPECT_EQ(must(hasher.finish(file.get())).digest(), digest_of("good"));
}

}  // namespace
}  // namespace penstock::testing
