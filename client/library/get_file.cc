#include "library/get_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/file_hasher.h"
#include "base/sparse.h"
#include "common/control/paths.h"
#include "library/get_sources.h"

namespace penstock::client {
namespace {

constexpr uint64_t kPieceBytes = 4 * kBlockBytes;
constexpr size_t kSlots = 8;
constexpr Duration kCancelPoll = std::chrono::milliseconds(100);

Failure given_up() { return fail(ECANCELED, "it was cut short"); }

bool is_same_version(const struct stat& one, const struct stat& other) {
  return one.st_size == other.st_size && to_ns(one.st_mtim) == to_ns(other.st_mtim);
}

/// Ascending: pieces of whole blocks that cover `data`.
std::vector<Extent> pieces_of(const std::vector<Extent>& data, uint64_t size_bytes) {
  std::vector<Extent> pieces;
  uint64_t covered = 0;
  for (const Extent& stretch : data) {
    const uint64_t end = std::min(round_up(stretch.end(), kBlockBytes), size_bytes);
    for (uint64_t at = std::max(covered, round_down(stretch.offset, kBlockBytes)); at < end; at = covered)
      covered = pieces.emplace_back(Extent{at, std::min(kPieceBytes, end - at)}).end();
  }
  return pieces;
}

std::optional<std::vector<Extent>> data_in(const protocol::Reply& found) {
  if (!found.has_holes()) return std::nullopt;
  std::vector<Extent> data;
  for (const protocol::Range& range : found.data()) data.push_back({range.offset(), range.length()});
  return data;
}

/// An error is no hole.
Result<std::vector<Extent>> map_of(int source, uint64_t size_bytes) {
  std::vector<Extent> data;
  for (off_t at = 0; static_cast<uint64_t>(at) < size_bytes;) {
    const off_t start = ::lseek(source, at, SEEK_DATA);
    if (start < 0 && errno == ENXIO) break;
    at = start < 0 ? start : ::lseek(source, start, SEEK_HOLE);
    if (at <= start) return fail_errno("cannot find its holes");
    data.push_back({static_cast<uint64_t>(start), static_cast<uint64_t>(at - start)});
  }
  return data;
}

}  // namespace

Result<File> FileGetter::get(const std::string& source, const std::string& target) {
  Result<File> got = try_to_get(source, target);
  if (got) return got;
  // With it goes the memory, which the daemon may still be writing to.
  call_.reset();
  asked_.clear();
  return got;
}

Result<protocol::Reply> FileGetter::next_reply() {
  while (listener_.is_wanted()) {
    std::optional<protocol::Reply> reply =
        TRY(catching([&] { return call_->next(protocol::after(kCancelPoll)); }));
    if (!reply) continue;
    if (reply->has_blocks() || reply->files_size() > 0) return std::move(*reply);
    listener_.on_obstacles(from_message(reply->progress()).obstacles);
  }
  return given_up();
}

Result<protocol::Reply> FileGetter::begin(const std::string& source) {
  protocol::Request request = request_for(protocol::Request::GET);
  request.add_paths(source);
  std::vector<Fd> descriptors;
  if (!call_) {
    descriptors.push_back(TRY(make_shared_memory(kSlots * kPieceBytes)));
    memory_ = TRY(map_shared_memory(descriptors.front().get(), protocol::kMaxGetMemoryBytes));
    TRY(catching([&] { return &call_.emplace(socket_); }));
  }
  TRY(catching([&] { return call_->send(request, {}, descriptors); }));
  protocol::Reply reply = TRY(next_reply());
  if (reply.files_size() != 1) return fail(EPROTO, "the daemon has answered for no file");
  return reply;
}

Result<File> FileGetter::try_to_get(const std::string& source, const std::string& target) {
  const protocol::Reply found = TRY(begin(source));
  File file = from_message(found.files(0));
  if (file.state == State::writing || file.state == State::held || file.state == State::lost)
    return fail(EBUSY, "it is {}, so it may be incomplete. See `penstock ls`.", to_string(file.state));
  const bool is_remote = file.state == State::delivered;
  const struct stat status = status_of(found.files(0));

  // The mount has what is undelivered, and knows the holes.
  const Result<Fd> mounted = protocol::is_address(source) || (is_remote && file.size_bytes <= kPieceBytes)
                                 ? Fd()
                                 : open_path(source, O_RDONLY | O_NOFOLLOW);
  if (!is_remote && !mounted) return fail(mounted.error());
  struct stat seen{};
  const auto is_unchanged = [&] {
    return mounted && ::fstat(mounted->get(), &seen) == 0 && is_same_version(seen, status);
  };
  const bool is_sparse = is_unchanged() && seen.st_blocks * S_BLKSIZE < seen.st_size;
  const std::vector<Extent> whole = {{0, file.size_bytes}};
  const std::vector<Extent> data =
      is_sparse ? map_of(mounted->get(), file.size_bytes).value_or(whole) : data_in(found).value_or(whole);

  Part part = TRY(Part::open(target, file.size_bytes, !is_sparse && !found.has_holes()));
  const auto fill = [&]() -> Result<> {
    const std::vector<Extent> pieces = pieces_of(data, file.size_bytes);
    for (const Extent& hole : without(whole, pieces)) {
      TRY(part.clear(hole));
      listener_.on_done_bytes(hole.length);
    }
    const Result<Checksum> content = is_remote ? fetch(part, file.size_bytes, pieces)
                                               : copy(mounted->get(), part, file.size_bytes, pieces);
    await_writes();
    file.digest = TRY(content).digest().hex();
    if ((!is_remote || is_sparse) && !is_unchanged())
      return fail(ESTALE, "it has changed meanwhile. Get it again.");
    return part.publish(status);
  };
  if (const Result<> filled = fill(); !filled) {
    if (file.size_bytes <= kPieceBytes) part.remove();
    return fail(filled.error());
  }
  file.path = target;
  return file;
}

MutableBytes FileGetter::memory_of(size_t slot, uint64_t bytes) const {
  return {memory_.start.get() + slot * kPieceBytes, bytes};
}

Result<> FileGetter::ask(const Piece& piece) {
  protocol::Request request = request_for(protocol::Request::GET);
  protocol::Range& range = *request.mutable_range();
  range.set_offset(piece.range.offset);
  range.set_length(piece.range.length);
  if (!piece.earlier) range.set_memory_offset(piece.slot * kPieceBytes);
  TRY(catching([&] { return call_->send(request); }));
  return {};
}

Result<Checksum> FileGetter::fetch(const Part& part, uint64_t size_bytes, const std::vector<Extent>& pieces) {
  Checksum content{size_bytes};
  if (pieces.size() > 2 * kSlots) memory_.ask_for_huge_pages();
  free_slots_.resize(kSlots);
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  for (auto next = pieces.begin(); next != pieces.end() || !asked_.empty() || !writing_.empty();) {
    const bool has_written =
        !writing_.empty() && writing_.front().written.wait_for(Duration()) == std::future_status::ready;
    if (next != pieces.end() && !free_slots_.empty()) {
      Piece piece{*next++, free_slots_.back()};
      free_slots_.pop_back();
      if (first_within(part.earlier(), piece.range.offset, piece.range.end()))
        piece.earlier = TRY(part.digests_of(piece.range));
      if (piece.earlier && piece.earlier->empty()) piece.earlier.reset();
      TRY(ask(asked_.emplace_back(std::move(piece))));
    } else if (has_written || asked_.empty()) {
      Piece piece = std::move(writing_.front());
      writing_.pop_front();
      TRY(piece.written.get());
      finish(piece);
    } else {
      TRY(take_answer(part, content));
    }
  }
  std::ranges::sort(content.blocks, {}, &Block::index);
  return content;
}

Result<> FileGetter::take_answer(const Part& part, Checksum& content) {
  const protocol::Reply reply = TRY(next_reply());
  Piece piece = std::move(asked_.front());
  asked_.pop_front();
  const std::optional<std::vector<Block>> blocks = decode_blocks(reply.blocks());
  const auto is_inside = [&](const Block& block) {
    return block.index >= piece.range.offset / kBlockBytes &&
           block.index <= (piece.range.end() - 1) / kBlockBytes;
  };
  if (!blocks || !std::ranges::all_of(*blocks, is_inside))
    return fail(EPROTO, "the daemon has answered for other blocks");
  if (piece.earlier && piece.earlier != blocks) {
    piece.earlier.reset();
    return ask(asked_.emplace_back(std::move(piece)));
  }
  content.blocks.insert(content.blocks.end(), blocks->begin(), blocks->end());
  if (piece.earlier) {
    finish(piece);
    return {};
  }
  std::packaged_task<Result<>()> write([&part, offset = piece.range.offset,
                                        bytes = memory_of(piece.slot, piece.range.length),
                                        blocks] { return part.write(offset, bytes, *blocks); });
  piece.written = write.get_future();
  writing_.push_back(std::move(piece));
  writers_.submit(std::move(write));
  return {};
}

void FileGetter::finish(const Piece& piece) {
  free_slots_.push_back(piece.slot);
  listener_.on_done_bytes(piece.range.length);
}

void FileGetter::await_writes() {
  for (; !writing_.empty(); writing_.pop_front()) writing_.front().written.wait();
}

Result<Checksum> FileGetter::copy(int source, const Part& part, uint64_t size_bytes,
                                  const std::vector<Extent>& pieces) {
  Checksum content{size_bytes};
  for (const Extent& piece : pieces) {
    if (!listener_.is_wanted()) return given_up();
    const MutableBytes bytes = memory_of(0, piece.length);
    TRY(read_at(source, bytes, piece.offset));
    FileHasher hasher;
    hasher.write(piece.offset, bytes);
    const std::vector<Block> blocks = TRY(hasher.finish(-1)).blocks;
    TRY(part.write(piece.offset, bytes, blocks));
    content.blocks.insert(content.blocks.end(), blocks.begin(), blocks.end());
    listener_.on_done_bytes(piece.length);
  }
  return content;
}

}  // namespace penstock::client
