#include "base/sparse.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/units.h"

namespace penstock {
namespace {

/// No common file system allocates less.
constexpr uint64_t kGrainBytes = 4 * kKiB;
/// The unit of st_blocks.
constexpr uint64_t kSectorBytes = 512;
/// Holes of this size in all are read in a moment, so they get no benefit of the doubt.
constexpr uint64_t kCheapHoleBytes = 64 * kMiB;
/// Beyond this many stretches, small holes count as data, so that a list grows no faster than a Checksum.
constexpr size_t kMaxExactExtents = 1 << 20;

void add_data(std::vector<Extent>& extents, Extent next) {
  if (extents.size() >= kMaxExactExtents && next.offset <= extents.back().end() + kBlockBytes)
    next = {extents.back().offset, next.end() - extents.back().offset};
  append_extent(extents, next);
}

/// What the file system says of a file, when asked in one way.
struct Testimony {
  std::vector<Extent> data;
  uint64_t allocated_bytes = 0;  ///< The space that this accounts for.
  uint64_t pieces = 0;

  void add(Extent extent, bool holds_data) {
    if (holds_data) add_data(data, extent);
    allocated_bytes += round_up(extent.end(), kGrainBytes) - round_down(extent.offset, kGrainBytes);
    ++pieces;
  }

  /// A few index blocks for each piece, a pointer for each block, and extended attributes.
  uint64_t metadata_bytes() const { return 4 * kGrainBytes * (pieces + 1) + allocated_bytes / 256; }
};

Result<Testimony> ask_lseek(int fd, uint64_t size_bytes, const GoOn& go_on) {
  Testimony seen;
  for (auto data = next_data(fd, 0, size_bytes); data; data = next_data(fd, data->end(), size_bytes)) {
    TRY(check_wanted(go_on));
    seen.add(*data, true);
  }
  return seen;
}

/// Unlike lseek, this knows of space that fallocate has set aside. Not every file system has it.
Result<Testimony> ask_fiemap(int fd, const GoOn& go_on) {
  constexpr uint32_t kExtentsPerCall = 256;
  std::vector<uint64_t> memory((sizeof(fiemap) + kExtentsPerCall * sizeof(fiemap_extent)) / sizeof(uint64_t));
  auto* const map = reinterpret_cast<fiemap*>(memory.data());
  Testimony seen;
  while (true) {
    TRY(check_wanted(go_on));
    map->fm_length = FIEMAP_MAX_OFFSET - map->fm_start;
    map->fm_flags = FIEMAP_FLAG_SYNC;  // Or an extent whose data is still in memory would count as unwritten.
    map->fm_extent_count = kExtentsPerCall;
    if (::ioctl(fd, FS_IOC_FIEMAP, map) != 0) return fail_errno("cannot map the file");
    if (map->fm_mapped_extents == 0) return seen;
    for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
      seen.add({extent.fe_logical, extent.fe_length}, (extent.fe_flags & FIEMAP_EXTENT_UNWRITTEN) == 0);
      if ((extent.fe_flags & FIEMAP_EXTENT_LAST) != 0) return seen;
      map->fm_start = extent.fe_logical + extent.fe_length;
    }
  }
}

/// Where data may lie that lseek did not report, in a file that takes `allocated_bytes`.
std::vector<Extent> doubtful_ranges(int fd, uint64_t size_bytes, uint64_t allocated_bytes,
                                    const Testimony& reported, const GoOn& go_on) {
  if (allocated_bytes == reported.allocated_bytes) return {};
  const Extent whole{0, size_bytes};
  if (size_bytes <= reported.allocated_bytes + kCheapHoleBytes) return {whole};
  if (Result<Testimony> mapped = ask_fiemap(fd, go_on)) {
    if (allocated_bytes > mapped->allocated_bytes + mapped->metadata_bytes()) return {whole};
    return std::move(mapped->data);
  }
  // Fewer blocks than data is compression. A file without data needs no index, though ZFS counts its inode.
  const uint64_t metadata_bytes = reported.pieces == 0 ? kSectorBytes : reported.metadata_bytes();
  if (allocated_bytes > reported.allocated_bytes + metadata_bytes) return {whole};
  return {};
}

/// Reads a supposed hole, and adds to `found` whatever is not zeros.
Result<> search_hole(int fd, Extent hole, std::vector<Extent>& found, const GoOn& go_on) {
  std::vector<std::byte> memory(std::min(hole.length, 256 * kKiB));
  for (uint64_t offset = hole.offset; offset < hole.end(); offset += memory.size()) {
    TRY(check_wanted(go_on));
    memory.resize(std::min<uint64_t>(memory.size(), hole.end() - offset));
    TRY(read_at(fd, memory, offset));
    for (uint64_t at = 0; at < memory.size(); at += kGrainBytes) {
      const Bytes grain = Bytes(memory).subspan(at, std::min(kGrainBytes, memory.size() - at));
      if (!trim_zeros(grain).empty()) add_data(found, {offset + at, grain.size()});
    }
  }
  return {};
}

}  // namespace

Result<> check_wanted(const GoOn& go_on) {
  if (go_on && !go_on()) return fail(ECANCELED, "the file is no longer needed");
  return {};
}

Result<std::vector<Extent>> find_data(int fd, uint64_t size_bytes, const GoOn& go_on) {
  Testimony reported = TRY(ask_lseek(fd, size_bytes, go_on));
  struct stat status{};
  if (::fstat(fd, &status) != 0) return fail_errno("cannot examine the file");
  if (static_cast<uint64_t>(status.st_size) < size_bytes) {
    return fail(ENODATA, "the file has {} of {} bytes", status.st_size, size_bytes);
  }
  std::vector<Extent> found;
  for (const Extent range :
       doubtful_ranges(fd, size_bytes, status.st_blocks * kSectorBytes, reported, go_on)) {
    const uint64_t end = std::min(range.end(), size_bytes);
    for (uint64_t at = range.offset; at < end;) {
      const Extent data = first_within(reported.data, at, end).value_or(Extent{end, 0});
      TRY(search_hole(fd, {at, data.offset - at}, found, go_on));
      at = data.end();
    }
  }
  found.insert(found.end(), reported.data.begin(), reported.data.end());
  return united(std::move(found));
}

std::optional<Extent> first_within(std::span<const Extent> extents, uint64_t from, uint64_t to) {
  const auto first = std::ranges::upper_bound(extents, from, {}, &Extent::end);
  if (from >= to || first == extents.end() || first->offset >= to) return std::nullopt;
  const uint64_t start = std::max(from, first->offset);
  return Extent{start, std::min(to, first->end()) - start};
}

std::vector<Extent> united(std::vector<Extent> extents) {
  std::ranges::sort(extents, {}, &Extent::offset);
  std::vector<Extent> all;
  for (const Extent extent : extents) add_data(all, extent);
  return all;
}

std::vector<Extent> without(std::span<const Extent> extents, std::span<const Extent> gaps) {
  std::vector<Extent> rest;
  for (const Extent& extent : extents) {
    for (uint64_t at = extent.offset; at < extent.end();) {
      const Extent gap = first_within(gaps, at, extent.end()).value_or(Extent{extent.end(), 0});
      if (gap.offset > at) rest.push_back({at, gap.offset - at});
      at = gap.end();
    }
  }
  return rest;
}

void append_extent(std::vector<Extent>& extents, Extent next) {
  if (extents.empty() || next.offset > extents.back().end()) {
    extents.push_back(next);
    return;
  }
  extents.back().length = std::max(extents.back().end(), next.end()) - extents.back().offset;
}

std::vector<Extent> data_in(int fd, Extent range) {
  std::vector<Extent> found;
  for (auto data = next_data(fd, range.offset, range.end()); data;
       data = next_data(fd, data->end(), range.end()))
    found.push_back(*data);
  return found;
}

}  // namespace penstock
