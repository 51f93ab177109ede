#include "base/file_hasher.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/units.h"

namespace penstock {
namespace {

/// Reads `range` of `fd` into `hasher`, in pieces that stay in the processor's cache.
Result<> feed(FileHasher& hasher, int fd, Extent range, const GoOn& go_on = {}, const OnRead& on_read = {}) {
  std::vector<std::byte> piece(std::min(range.length, 128 * kKiB));
  for (uint64_t offset = range.offset; offset < range.end(); offset += piece.size()) {
    TRY(check_wanted(go_on));
    piece.resize(std::min<uint64_t>(piece.size(), range.end() - offset));
    TRY(read_at(fd, piece, offset));
    hasher.write(offset, piece);
    if (on_read) TRY(on_read(offset, piece));
  }
  return {};
}

}  // namespace

FileHasher::FileHasher(const Checksum& content) : size_bytes_(content.size_bytes) {
  for (const Block& block : content.blocks) blocks_.emplace_hint(blocks_.end(), block.index, block.digest);
}

void FileHasher::write(uint64_t offset, Bytes data, const std::optional<HashedBlock>& hashed) {
  if (hashed && offset % kBlockBytes == 0 && data.size() == kBlockBytes) {
    replace_block(offset / kBlockBytes, *hashed);
    return;
  }
  while (!data.empty()) {
    const uint64_t position = offset % kBlockBytes;
    const Bytes piece = data.first(std::min<uint64_t>(data.size(), kBlockBytes - position));
    write_in_block(offset / kBlockBytes, position, piece);
    offset += piece.size();
    data = data.subspan(piece.size());
    size_bytes_ = std::max(size_bytes_, offset);
  }
}

void FileHasher::write_in_block(uint64_t index, uint64_t position, Bytes data) {
  if (!run_ || run_->index != index || position < run_->end) {
    // A patch elsewhere, such as a header, leaves the run alone.
    if (position > 0 && blocks_.contains(index)) {
      spoil(index);
      return;
    }
    end_run();
    run_ = Run{.index = index, .old_end = blocks_.contains(index) ? length_of(index) : 0};
    blocks_[index].reset();
    hash_.reset();
  }
  if (position > run_->end && run_->end < run_->old_end) {
    spoil(index);
    return;
  }

  if (const Bytes meaningful = trim_zeros(data); !meaningful.empty()) {
    static constexpr std::array<std::byte, 16 * kKiB> kZeros{};
    for (uint64_t at = run_->hashed; at < position; at += kZeros.size()) {
      hash_.update(Bytes(kZeros).first(std::min<uint64_t>(kZeros.size(), position - at)));
    }
    hash_.update(meaningful);
    run_->hashed = position + meaningful.size();
  }
  run_->end = position + data.size();
  if (run_->end == kBlockBytes) end_run();
}

void FileHasher::replace_block(uint64_t index, const HashedBlock& hashed) {
  end_run();
  if (hashed.digest) {
    blocks_[index] = hashed.digest;
  } else {
    blocks_.erase(index);
  }
  size_bytes_ = std::max(size_bytes_, extent_of_block(index).end());
}

void FileHasher::end_run() {
  const std::optional<Run> run = std::exchange(run_, std::nullopt);
  if (!run || run->end < run->old_end) return;
  if (run->hashed == 0) {
    blocks_.erase(run->index);
  } else {
    blocks_[run->index] = hash_.digest();
  }
}

void FileHasher::spoil(uint64_t index) {
  if (run_ && run_->index == index) run_.reset();
  if (const auto block = blocks_.find(index); block != blocks_.end()) block->second.reset();
}

uint64_t FileHasher::length_of(uint64_t index) const { return extent_of_block(index, size_bytes_).length; }

void FileHasher::zero(Extent range) {
  if (range.length == 0) return;
  auto block = blocks_.lower_bound(range.offset / kBlockBytes);
  while (block != blocks_.end() && block->first * kBlockBytes < range.end()) {
    const uint64_t start = block->first * kBlockBytes;
    const bool whole = range.offset <= start && range.end() >= start + length_of(block->first);
    spoil(block->first);
    if (whole) {
      block = blocks_.erase(block);
    } else {
      ++block;
    }
  }
}

void FileHasher::resize(uint64_t size_bytes) {
  if (size_bytes < size_bytes_) zero({size_bytes, size_bytes_ - size_bytes});
  size_bytes_ = size_bytes;
}

void FileHasher::make_stale(Extent range) {
  for (uint64_t index = range.offset / kBlockBytes; index * kBlockBytes < range.end(); ++index) {
    blocks_.try_emplace(index);
    spoil(index);
  }
  size_bytes_ = std::max(size_bytes_, range.end());
}

Result<> FileHasher::check_before_change(int fd, Extent range) {
  if (range.length == 0) return {};
  // The first block goes last, so that an append finds its run open.
  for (const uint64_t index : {(range.end() - 1) / kBlockBytes, range.offset / kBlockBytes}) {
    const uint64_t start = index * kBlockBytes;
    const std::optional<Digest> known = finished_block(index);
    if (!known || (range.offset <= start && range.end() >= start + length_of(index))) continue;
    const Result<> read = read_back(fd, index);
    if (!read || (run_ ? hash_.digest() : finished_block(index)) != known) {
      run_.reset();
      blocks_[index] = known;
      return read ? fail(EBADMSG, "the block at offset {} no longer matches its digest", start) : read;
    }
  }
  return {};
}

Result<> FileHasher::read_back(int fd, uint64_t index) {
  end_run();
  Result<> read = feed(*this, fd, {index * kBlockBytes, length_of(index)});
  if (!read) spoil(index);
  return read;
}

std::optional<Digest> FileHasher::finished_block(uint64_t index) const {
  const auto block = blocks_.find(index);
  return block == blocks_.end() ? std::nullopt : block->second;
}

std::vector<Extent> FileHasher::data() const {
  std::vector<Extent> extents;
  for (const auto& [index, digest] : blocks_) append_extent(extents, extent_of_block(index, size_bytes_));
  return extents;
}

Result<Checksum> FileHasher::finish(int fd) {
  end_run();
  Checksum checksum{.size_bytes = size_bytes_};
  checksum.blocks.reserve(blocks_.size());
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    const uint64_t index = block->first;
    if (!block->second) {
      TRY(read_back(fd, index));
      end_run();
    }
    if (const auto digest = finished_block(index)) checksum.blocks.push_back({index, *digest});
    block = blocks_.upper_bound(index);
  }
  return checksum;
}

Result<Checksum> checksum_file(int fd, uint64_t size_bytes, const GoOn& go_on) {
  const std::vector<Extent> data = TRY(find_data(fd, size_bytes, go_on));
  return checksum_extents(fd, size_bytes, data, go_on);
}

Result<Checksum> checksum_extents(int fd, uint64_t size_bytes, std::span<const Extent> data,
                                  const GoOn& go_on, const OnRead& on_read) {
  FileHasher hasher;
  for (const Extent range : data) TRY(feed(hasher, fd, range, go_on, on_read));
  hasher.resize(size_bytes);
  return hasher.finish(fd);
}

}  // namespace penstock
