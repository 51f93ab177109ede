#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/units.h"

struct XXH3_state_s;

namespace penstock {

/// Files are hashed in blocks of this size, whatever the size of a message. It is part of the format.
constexpr uint64_t kBlockBytes = kMiB;

/// The bytes of a block, in a file that has all of them.
inline Extent extent_of_block(uint64_t index) { return {index * kBlockBytes, kBlockBytes}; }
/// The same in a file of `size_bytes`. It is empty behind the end.
inline Extent extent_of_block(uint64_t index, uint64_t size_bytes) {
  const uint64_t start = index * kBlockBytes;
  return {start, std::min(kBlockBytes, size_bytes - std::min(size_bytes, start))};
}

/// An XXH3-128 value in its canonical, big-endian form.
struct Digest {
  std::array<std::byte, 16> bytes{};

  static std::optional<Digest> from_raw(std::string_view raw);
  std::string_view raw() const { return text_of(bytes); }
  std::string hex() const;

  /// Stands in for the digest of a foreign file that nobody has read, or of a foreign directory. `identity`
  /// is as in Fingerprint.
  static Digest of_unread(uint64_t identity, int64_t mtime_ns);
  bool is_unread() const;
  /// Whether it stands in for that object, with whichever time.
  bool is_unread_of(uint64_t identity) const;

  bool operator==(const Digest&) const = default;
};

/// Incremental XXH3-128.
class Hash {
 public:
  Hash();
  void reset();
  void update(Bytes data);
  Digest digest() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

/// A block's digest covers its bytes up to the last one that is not zero, so it does not depend on where the
/// file ends, and a block of zeros has none.
struct Block {
  uint64_t index = 0;
  Digest digest;
  bool operator==(const Block&) const = default;
};

/// The digest of a whole block, taken apart from its file so that any thread can do it.
struct HashedBlock {
  /// Nothing unless `data` is as long as a block.
  static std::optional<HashedBlock> of(Bytes data);

  std::optional<Digest> digest;  ///< None for zeros.
};

/// What identifies the content of a file, whether its zeros were written or are holes.
struct Checksum {
  uint64_t size_bytes = 0;
  std::vector<Block> blocks;  ///< Those that are not all zeros, by ascending index.

  /// The file's digest: the hash of the encoded blocks, followed by the size as 8 little-endian bytes.
  Digest digest() const;
  /// The blocks that `range` touches.
  std::span<const Block> blocks_in(Extent range) const;
  bool has(const Block& block) const;
  /// Takes in `others`, which ascend, in place of its own blocks of the same indexes.
  void replace(std::span<const Block> others);
};

/// 24 bytes a block: the index, little-endian, then the digest.
std::string encode_blocks(std::span<const Block> blocks);
std::optional<std::vector<Block>> decode_blocks(std::string_view encoded);

/// `data` without the zeros at its end.
Bytes trim_zeros(Bytes data);

}  // namespace penstock
