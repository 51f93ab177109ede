#include "receive/stream.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>

#include "base/crash_point.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/page_cache.h"
#include "base/result.h"
#include "base/units.h"
#include "disk/workers.h"
#include "receive/export.h"
#include "receive/export/commit.h"
#include "receive/export/guard.h"
#include "receive/export/operations.h"
#include "receive/export/partial_file.h"
#include "receive/link_context.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Direct writes that extend a file run one at a time, so a growing file is made longer in such steps.
constexpr uint64_t kGrowthBytes = 256 * kMiB;
/// Cached writes are pushed toward the disk in such steps, so that the final sync has little left to do.
constexpr uint64_t kWritebackBytes = 8 * kMiB;

bool holds_credit(const Stream::Step& step) {
  return std::holds_alternative<Stream::Write>(step) || std::holds_alternative<Stream::Clear>(step);
}

Failure out_of_place() {
  return fail(EPROTO, "the sender's commands were out of order or beyond the end. Upgrade both nodes.");
}

}  // namespace

void Stream::push(Step step) {
  if (!holds_credit(step)) ++free_steps_;
  steps_.push_back(std::move(step));
  advance();
}

void Stream::advance() {
  while (!busy_) {
    if (error_) {
      // Let go of the buffers at once.
      while (!steps_.empty() && holds_credit(steps_.front())) steps_.pop_front();
      if (!is_writing()) give_up();
      return;
    }
    if (guard_ && steps_.empty()) context_.dispose_of(take_guard());
    if (park_ && file_ && !is_writing() && steps_.empty()) {
      leave();
      return;
    }
    if ((inventory_ && !send_inventory()) || steps_.empty()) return;
    Step& step = steps_.front();
    if (is_writing() && !std::holds_alternative<Write>(step)) return;
    if (!std::visit([this](auto& alternative) { return take(alternative); }, step)) return;
    if (!holds_credit(step)) --free_steps_;
    steps_.pop_front();
  }
}

void Stream::abandon(bool park) {
  park_ = park;
  if (inventory_ && begin_->batch) begin_.reset();  // It has ended, and has no file any more.
  inventory_.reset();
  // After a goodbye, what was sent before it still counts.
  if (!park) steps_.clear();
}

template <class Work, class Done>
void Stream::run_alone(disk::Workers& workers, Work work, Done done) {
  busy_ = true;
  context_.run(workers, std::move(work), [this, done = std::move(done)]<class Value>(Value&& value) mutable {
    busy_ = false;
    done(std::forward<Value>(value));
  });
}

std::unique_ptr<PartialFile> Stream::take_file() {
  if (file_) return std::move(file_);
  return context_.destination().unpark(context_.binding().temporary_name(version_));
}

bool Stream::awaits_guard() {
  if (guard_) return *guard_ && context_.presence(guard_ping_) == Presence::unknown;
  Export& destination = context_.destination();
  run_alone(
      destination.writing(),
      [&destination, &binding = context_.binding(), version = version_] {
        return destination.guard(binding, version);
      },
      [this](Result<Guard> guard) {
        guard_.emplace(std::move(guard));
        guard_ping_ = context_.ask_presence();
      });
  return true;
}

Result<Guard> Stream::take_guard() {
  if (!guard_) return Guard();
  Result<Guard> guard = std::move(*guard_);
  guard_.reset();
  return guard;
}

bool Stream::take(wire::Begin& begin) {
  // A replay may find its file in place and only set its attributes: a change that has no temporary.
  const bool needs_guard = context_.is_fenced() && begin.resume && begin.request.digest;
  if (needs_guard && awaits_guard()) return false;
  Result<Guard> guard = take_guard();
  if (!guard || (needs_guard && context_.presence(guard_ping_) == Presence::gone)) {
    begin_.reset();
    if (!guard) context_.answer(begin.request, fail(guard.error()));
    context_.dispose_of(std::move(guard));
    return true;
  }
  begin_ = begin;
  next_offset_ = 0;
  Export& destination = context_.destination();
  run_alone(
      begin.resume ? destination.reading() : destination.writing(),
      [&binding = context_.binding(), begin = std::move(begin), earlier = take_file(),
       guard = std::move(guard), direct = context_.services().direct_io]() mutable {
        return PartialFile::open(binding, begin, std::move(earlier), direct);
      },
      [this](Result<PartialFile::Opened> opened) { on_opened(std::move(opened)); });
  return true;
}

void Stream::on_opened(Result<PartialFile::Opened> opened) {
  if (opened && opened->file) {
    file_ = std::move(opened->file);
    ping_ = context_.ask_presence();
    is_new_ = !begin_->resume || opened->inventory.empty();
    if (begin_->batch) is_new_ = begin_->request.kept ? begin_->kept_is_new : file_->length() == 0;
    if (begin_->resume && !park_) inventory_ = std::move(opened->inventory);
    inventory_sent_ = 0;
    return;
  }
  wire::Request request = std::exchange(begin_, std::nullopt)->request;
  if (opened) request.sums = std::move(opened->sums);
  context_.answer(request, opened ? Result<>() : fail(std::move(opened.error())));
}

bool Stream::send_inventory() {
  while (context_.has_room()) {
    const std::span<const Block> rest = std::span(*inventory_).subspan(inventory_sent_);
    const std::span<const Block> part = rest.first(std::min(rest.size(), wire::kMaxInventoryBlocks));
    const bool last = part.size() == rest.size();
    context_.reply(wire::Inventory{begin_->request.id, {part.begin(), part.end()}, last});
    inventory_sent_ += part.size();
    if (last) {
      inventory_.reset();
      if (begin_->batch) context_.answer(std::exchange(begin_, std::nullopt)->request, {});
      return true;
    }
  }
  return false;
}

bool Stream::take(Write& write) {
  if (!begin_) return true;  // It was on its way when the stream was refused.
  const wire::Data& data = write.data;
  const uint64_t end = data.offset + data.length;
  // Overlapping writes could reach the disk in another order than they reached the hash.
  if (data.offset < next_offset_ || (!begin_->growing && end > begin_->request.size_bytes)) {
    note(out_of_place());
    return true;
  }
  const Bytes bytes = write.payload->bytes().subspan(data.payload_offset, data.length);
  if (file_->is_direct() && !suits_direct(data.offset, bytes)) {
    if (writes_ > 0) return false;  // Direct and cached writes never run together.
    file_->set_direct(false);
  }
  if (file_->is_direct() && end > file_->length()) {
    if (writes_ > 0) return false;
    run_alone(
        context_.destination().writing(),
        [file = file_.get(), end] { return file->set_length(round_up(end, kGrowthBytes)); },
        [this](const Result<>& grown) { file_->set_direct(grown.has_value()); });
    return false;
  }
  next_offset_ = end;
  file_->note_written(data.offset, bytes, write.payload->block());
  if (file_->sums().follow({data.offset, data.length})) {
    for (Summer& summer : file_->sums().summers()) sums_.feed(summer, {data.offset, bytes, write.payload});
  }
  start_write(std::move(write));
  return true;
}

void Stream::start_write(Write write) {
  const wire::Data data = write.data;
  const Bytes bytes = write.payload->bytes().subspan(data.payload_offset, data.length);
  ++writes_;
  context_.destination().pools().write(
      file_->fd(), bytes, data.offset,
      context_.counted(
          [this, write = std::move(write), direct = file_->is_direct()](Result<> result) mutable {
            --writes_;
            if (result) {
              on_written(write.data.length);
              return;
            }
            // Some file systems take the flag, and then refuse the write.
            if (direct && result.error().code == EINVAL) {
              file_->set_direct(false);
              if (!file_->is_direct()) {
                start_write(std::move(write));
                return;
              }
            }
            note(std::move(result));
          }));
}

void Stream::on_written(uint64_t bytes) {
  crash_point("receive.piece");
  unflushed_bytes_ += bytes;
  if (file_->is_direct() || flushing_ || unflushed_bytes_ < kWritebackBytes) return;
  unflushed_bytes_ = 0;
  flushing_ = true;
  ++writes_;
  // Only a hint, which leaves any error for the sync to report.
  context_.run(
      context_.destination().writing(),
      [fd = file_->fd()] { return ::sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); },
      [this](int) {
        flushing_ = false;
        --writes_;
      });
}

bool Stream::take(Clear& clear) {
  if (!begin_) return true;
  if (!begin_->batch && (begin_->growing || clear.range.end() > begin_->request.size_bytes)) {
    note(out_of_place());
    return true;
  }
  run_alone(
      context_.destination().writing(),
      [file = file_.get(), range = clear.range] { return file->clear(range); },
      [this](Result<> result) { note(std::move(result)); });
  return true;
}

bool Stream::take(wire::Borrow& borrow) {
  if (!begin_) return true;
  const auto is_beyond = [this](const Extent& range) { return range.end() > begin_->request.size_bytes; };
  if (begin_->growing || std::ranges::any_of(borrow.ranges, is_beyond)) {
    note(out_of_place());
    return true;
  }
  run_alone(
      context_.destination().reading(),
      [&binding = context_.binding(), file = file_.get(), request = begin_->request,
       borrow = std::move(borrow)] { return file->borrow(binding, request, borrow); },
      [this](Result<> result) { note(std::move(result)); });
  return true;
}

bool Stream::take(wire::EndBatch& end) {
  if (!begin_ || !begin_->batch || begin_->request.id != end.id) return true;
  if (!begin_->request.kept) {
    context_.answer(std::exchange(begin_, std::nullopt)->request, {});
    put_aside(true);
    return true;
  }
  // See leave().
  if (const Presence presence = context_.presence(ping_); is_new_ && presence != Presence::confirmed)
    return presence == Presence::gone;
  run_alone(
      context_.destination().committing(),
      [&binding = context_.binding(), file = std::move(file_), user = begin_->request.user,
       others = std::move(end.sent_before)] { return file->confirm(binding, user, others); },
      [this](Result<std::vector<Block>> held) {
        inventory_sent_ = 0;
        if (!held) context_.answer(begin_->request, fail(held.error()));
        if (held && !park_) {
          inventory_ = std::move(*held);
        } else {
          begin_.reset();
        }
      });
  return true;
}

bool Stream::take(wire::End& end) {
  if (!begin_) return true;
  if (begin_->growing) {
    note(out_of_place());
    return true;
  }
  const Presence presence = context_.presence(ping_);
  if (presence != Presence::confirmed) return presence == Presence::gone;
  wire::Request request = std::exchange(begin_, std::nullopt)->request;
  request.digest = end.digest;
  run_alone(
      context_.destination().committing(),
      [&binding = context_.binding(), file = file_.get(), request = std::move(request)]() mutable {
        return file->finish(binding, std::move(request));
      },
      [this, ended = context_.services().loop.now()](PendingCommit file) {
        file.received_at = ended;
        if (!file.mismatch) file_.reset();
        context_.answer(file);
      });
  return true;
}

bool Stream::take(wire::Drop& drop) {
  begin_.reset();
  if (drop.keeps_temporary) {
    if (file_) put_aside(true);
    return true;
  }
  // Freeing a large file can take as long as a sync.
  run_alone(
      context_.destination().committing(),
      [&binding = context_.binding(), file = take_file(), drop = std::move(drop)] {
        if (file) file->discard();
        return drop_temporary(binding, drop);
      },
      [](const Result<>& /*left_to_the_sweep*/) {});
  return true;
}

void Stream::note(Result<> result) {
  if (!result && !error_) error_ = std::move(result.error());
}

void Stream::give_up() {
  Result<> failure = fail(*std::exchange(error_, std::nullopt));
  run_alone(
      context_.destination().writing(),
      [file = std::move(file_)] {
        file->discard();
        return true;
      },
      [this, request = std::exchange(begin_, std::nullopt)->request, failure = std::move(failure)](bool) {
        context_.answer(request, failure);
      });
}

void Stream::leave() {
  const std::optional<wire::Begin> begin = std::exchange(begin_, std::nullopt);
  // A receiver that wakes from a stall may make a temporary after its successor has looked for it, and then
  // nobody comes back for it. One that was never confirmed holds two windows of data at most.
  const bool is_stray = is_new_ && context_.presence(ping_) == Presence::gone;
  if (!is_stray) {
    put_aside(*park_);
    return;
  }
  run_alone(
      context_.destination().committing(),
      [&binding = context_.binding(), file = std::move(file_), begin] {
        file->discard();
        // Its sender has not been told of a block in it, and may have had it released already.
        if (!begin || !begin->batch || !begin->request.kept) return Result<>();
        return perform(binding, {.action = wire::Action::release,
                                 .user = begin->request.user,
                                 .kept = begin->request.kept})
            .result;
      },
      [](const Result<>&) {});
}

/// With `park`, its digests stay in memory for the next Begin.
void Stream::put_aside(bool park) {
  run_alone(
      context_.destination().writing(),
      [file = std::move(file_), park]() mutable {
        if (!park || !file->park()) file.reset();
        return std::move(file);
      },
      [this](std::unique_ptr<PartialFile> file) {
        if (file) context_.destination().park(context_.binding().temporary_name(version_), std::move(file));
      });
}

}  // namespace penstock::receive
