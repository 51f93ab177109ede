#include "base/digest.h"

#include <endian.h>
#include <xxhash.h>

#include "base/result.h"
#ifdef PENSTOCK_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace penstock {
namespace {

constexpr size_t kEncodedBlockBytes = sizeof(uint64_t) + sizeof(Digest);

std::array<std::byte, 8> little_endian(uint64_t value) {
  return std::bit_cast<std::array<std::byte, 8>>(htole64(value));
}

XXH3_state_t* make_state() {
  // The dispatcher picks its code on first use, without a lock.
  [[maybe_unused]] static const XXH128_hash_t primed = [] {
    const std::array<char, 1024> long_input{};
    return XXH3_128bits(long_input.data(), long_input.size());
  }();
  return XXH3_createState();
}

}  // namespace

std::optional<Digest> Digest::from_raw(std::string_view raw) {
  Digest digest;
  if (raw.size() != digest.bytes.size()) return std::nullopt;
  std::memcpy(digest.bytes.data(), raw.data(), raw.size());
  return digest;
}

/// Half of a digest, which a true one has once in 2^64.
constexpr std::string_view kUnreadMark = "[unread]";

Digest Digest::of_unread(uint64_t identity, int64_t mtime_ns) {
  const auto folded = [](uint64_t value) { return htole32(static_cast<uint32_t>(value ^ (value >> 32U))); };
  const std::array parts = {folded(identity), folded(static_cast<uint64_t>(mtime_ns))};
  return from_raw(std::string(kUnreadMark).append(text_of(std::as_bytes(std::span(parts))))).value();
}

bool Digest::is_unread() const { return raw().starts_with(kUnreadMark); }

bool Digest::is_unread_of(uint64_t identity) const {
  return raw().starts_with(of_unread(identity, 0).raw().substr(0, kUnreadMark.size() + sizeof(uint32_t)));
}

std::string Digest::hex() const { return to_hex(raw()); }

Hash::Hash() : state_(make_state(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  CHECK(state_ != nullptr);
  reset();
}

void Hash::reset() { XXH3_128bits_reset(state_.get()); }

void Hash::update(Bytes data) { XXH3_128bits_update(state_.get(), data.data(), data.size()); }

Digest Hash::digest() const {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state_.get()));
  return std::bit_cast<Digest>(canonical);
}

std::optional<HashedBlock> HashedBlock::of(Bytes data) {
  if (data.size() != kBlockBytes) return std::nullopt;
  const Bytes meaningful = trim_zeros(data);
  if (meaningful.empty()) return HashedBlock();
  Hash hash;
  hash.update(meaningful);
  return HashedBlock{hash.digest()};
}

Digest Checksum::digest() const {
  Hash hash;
  for (const Block& block : blocks) hash.update(bytes_of(encode_blocks({&block, 1})));
  hash.update(little_endian(size_bytes));
  return hash.digest();
}

std::span<const Block> Checksum::blocks_in(Extent range) const {
  const auto from = [this](uint64_t offset) {
    return std::ranges::lower_bound(blocks, offset / kBlockBytes, {}, &Block::index);
  };
  if (range.length == 0) return {};
  return {from(range.offset), from(round_up(range.end(), kBlockBytes))};
}

bool Checksum::has(const Block& block) const {
  const std::span<const Block> own = blocks_in(extent_of_block(block.index));
  return !own.empty() && own.front() == block;
}

void Checksum::replace(std::span<const Block> others) {
  std::vector<Block> all;
  std::ranges::set_union(others, blocks, std::back_inserter(all), {}, &Block::index, &Block::index);
  blocks = std::move(all);
}

std::string encode_blocks(std::span<const Block> blocks) {
  std::string encoded;
  encoded.reserve(blocks.size() * kEncodedBlockBytes);
  for (const Block& block : blocks) {
    encoded.append(text_of(little_endian(block.index))).append(block.digest.raw());
  }
  return encoded;
}

std::optional<std::vector<Block>> decode_blocks(std::string_view encoded) {
  if (encoded.size() % kEncodedBlockBytes != 0) return std::nullopt;
  std::vector<Block> blocks(encoded.size() / kEncodedBlockBytes);
  for (Block& block : blocks) {
    std::memcpy(&block.index, encoded.data(), sizeof block.index);
    block.index = le64toh(block.index);
    std::memcpy(block.digest.bytes.data(), encoded.data() + sizeof block.index, block.digest.bytes.size());
    encoded.remove_prefix(kEncodedBlockBytes);
  }
  return blocks;
}

Bytes trim_zeros(Bytes data) {
  static constexpr std::array<std::byte, 512> kZeros{};
  size_t size = data.size();
  while (size >= kZeros.size() &&
         std::memcmp(&data[size - kZeros.size()], kZeros.data(), kZeros.size()) == 0) {
    size -= kZeros.size();
  }
  while (size > 0 && data[size - 1] == std::byte{0}) --size;
  return data.first(size);
}

}  // namespace penstock
