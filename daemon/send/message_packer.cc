#include "send/message_packer.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/sparse.h"
#include "base/units.h"
#include "send/transfers/transfer.h"

namespace penstock::send {
namespace {

/// Each small file holds a descriptor until its message leaves.
constexpr size_t kCommandsPerMessage = 128;
constexpr size_t kPieceAlignment = 4 * kKiB;

}  // namespace

MessagePacker::MessagePacker(EventLoop& loop, disk::Engine& engine, SourceCalls& sources, BufferPool& pool,
                             std::function<void()> wake)
    : loop_(loop),
      engine_(engine),
      sources_(sources),
      pool_(pool),
      wake_(std::move(wake)),
      rate_timer_(loop, wake_) {}

void MessagePacker::use(link::Link* link) {
  link_ = link;
  queue_.clear();
}

bool MessagePacker::open() {
  const auto needs_credit = [this](const auto& pending) {
    return !pending->first_put() || !is_late(*pending);
  };
  if (link_ == nullptr || std::cmp_less_equal(link_->credits(), std::ranges::count_if(queue_, needs_credit)))
    return false;
  current_ = std::make_shared<PendingMessage>();
  current_->opened = loop_.now();
  return true;
}

bool MessagePacker::close() {
  selected_.reset();
  const std::shared_ptr<PendingMessage> pending = std::exchange(current_, nullptr);
  if (pending->entries.empty()) return false;
  queue_.push_back(pending);
  if (!pending->source_reads.empty()) start_source_reads(pending);
  return true;
}

void MessagePacker::start_source_reads(const std::shared_ptr<PendingMessage>& pending) {
  // One thread reads the files in turn, but the disk can fetch them all at once.
  std::vector<SourceCalls::Call> calls = std::exchange(pending->hints, {});
  if (calls.size() == 1) calls.clear();
  std::ranges::move(std::exchange(pending->source_reads, {}), std::back_inserter(calls));
  // These wait for the reads too, and so must be postponed with them.
  for (const Entry& entry : pending->entries) {
    if (!entry.encoded.empty()) calls.push_back({entry.put});
  }
  pending->reads = 1;
  calls.back().done = [pending] { pending->reads = 0; };
  sources_.start(std::move(calls));
}

uint64_t MessagePacker::flush() {
  uint64_t sent_bytes = 0;
  std::set<const OperationTransfer*> overtaken;
  const auto is_over = [](const Entry& entry) { return entry.put && entry.put->is_over(); };
  const auto is_behind = [&](const Entry& entry) {
    return !is_over(entry) && overtaken.contains(entry.put.get());
  };
  for (auto next = queue_.begin(); next != queue_.end();) {
    PendingMessage& pending = **next;
    if (std::ranges::all_of(pending.entries, is_over)) {
      next = queue_.erase(next);
    } else if (link_->credits() == 0 || (pending.reads > 0 && !pending.first_put())) {
      break;
    } else if (pending.reads > 0 || std::ranges::any_of(pending.entries, is_behind) ||
               !move_into_pool(pending)) {
      if (std::next(next) == queue_.end()) break;
      for (const Entry& entry : pending.entries) overtaken.insert(entry.put.get());
      ++next;
    } else {
      sent_bytes += send(pending);
      next = queue_.erase(next);
    }
  }
  return sent_bytes;
}

bool MessagePacker::move_into_pool(PendingMessage& pending) {
  if (pending.stand_in.empty()) return true;
  pending.buffer = pool_.try_acquire();
  if (!pending.buffer) return false;
  std::copy_n(pending.stand_in.begin(), pending.payload_bytes, pending.buffer.payload().begin());
  return true;
}

uint64_t MessagePacker::send(PendingMessage& pending) {
  link::Message message{.buffer = std::move(pending.buffer), .payload_bytes = pending.payload_bytes};
  for (const Entry& entry : pending.entries) {
    // Its Drop may have overtaken this message.
    if (entry.put && entry.put->is_over()) continue;
    if (!entry.make_command) {
      message.commands += entry.encoded;
    } else if (const std::optional<wire::Command> command = entry.make_command(entry.piece)) {
      message.commands += wire::encode(*command);
    }
  }
  if (message.commands.empty()) return 0;
  link_->send(std::move(message));
  return pending.payload_bytes;
}

bool MessagePacker::is_for_put() const { return selected_ && selected_->source_device(); }

bool MessagePacker::suits_selected() const {
  if (current_->entries.empty()) return true;
  const Transfer* const first = current_->first_put();
  if (first == nullptr || !is_for_put()) return first == nullptr && !is_for_put();
  return first == selected_.get() || (first->source_device() == selected_->source_device() &&
                                      first->lane() == Lane::small && selected_->lane() == Lane::small);
}

bool MessagePacker::has_room(size_t command_bytes) const {
  return suits_selected() && current_->entries.size() < kCommandsPerMessage &&
         current_->command_bytes + command_bytes <= link::kMaxCommandBytes;
}

/// A read that hangs keeps its memory, so sources are lent only half of the pool.
MessagePacker::Memory MessagePacker::available_memory() {
  if (current_->buffer) return Memory::pool;
  if (!current_->stand_in.empty()) return Memory::stand_in;
  if (pool_.available() == 0) return Memory::none;
  if (!is_for_put()) return Memory::pool;
  std::erase_if(lent_, [](const std::weak_ptr<PendingMessage>& pending) { return pending.expired(); });
  if (lent_.size() < pool_.count() / 2) return Memory::pool;
  return lent_.empty() || is_late(*lent_.front().lock()) ? Memory::stand_in : Memory::none;
}

size_t MessagePacker::payload_room() {
  if (payload_held_ || available_memory() == Memory::none) return 0;
  if (const Duration delay = rate_.delay(loop_.now()); delay > Duration(0)) {
    rate_timer_.start(delay);
    return 0;
  }
  return max_payload_bytes() - current_->payload_bytes;
}

size_t MessagePacker::piece_room() {
  if (!has_room(kShortCommandBytes) || current_->payload_bytes % kPieceAlignment != 0) return 0;
  return std::min<uint64_t>(payload_room(), rate_.largest_piece());
}

bool MessagePacker::try_add(const wire::Command& command) {
  std::string encoded = wire::encode(command);
  if (!has_room(encoded.size())) return false;
  const size_t command_bytes = encoded.size();
  add_entry(command_bytes).encoded = std::move(encoded);
  return true;
}

MessagePacker::Entry& MessagePacker::add_entry(size_t command_bytes) {
  current_->command_bytes += command_bytes;
  Entry& entry = current_->entries.emplace_back();
  if (is_for_put()) entry.put = std::static_pointer_cast<OperationTransfer>(selected_);
  return entry;
}

MutableBytes MessagePacker::add_payload(uint64_t bytes) {
  if (bytes == 0) return {};
  PendingMessage& pending = *current_;
  const Memory kind = available_memory();
  CHECK(kind != Memory::none && pending.payload_bytes + bytes <= max_payload_bytes());
  if (kind == Memory::stand_in) {
    pending.stand_in.resize(max_payload_bytes());
  } else if (!pending.buffer) {
    pending.buffer = pool_.try_acquire();
    if (is_for_put()) lent_.push_back(current_);
  }
  const MutableBytes whole = pending.buffer ? pending.buffer.payload() : pending.stand_in;
  const MutableBytes memory = whole.subspan(pending.payload_bytes, bytes);
  pending.entries.back().piece = {.data = memory, .payload_offset = pending.payload_bytes};
  pending.payload_bytes += bytes;
  rate_.charge(bytes, loop_.now());
  return memory;
}

void MessagePacker::add(size_t command_bytes, MakeCommand make_command) {
  add_entry(command_bytes).make_command = std::move(make_command);
}

void MessagePacker::add(size_t command_bytes, int fd, Extent range, SourceRead read,
                        MakeCommand make_command) {
  add(command_bytes, std::move(make_command));
  const MutableBytes memory = add_payload(range.length);
  PendingMessage& pending = *current_;
  const std::shared_ptr<OperationTransfer>& put = pending.entries.back().put;
  if (range.length > 0) {
    pending.hints.push_back({put, [fd, range](const GoOn&) {
                               ::posix_fadvise(fd, static_cast<off_t>(range.offset),
                                               static_cast<off_t>(range.length), POSIX_FADV_WILLNEED);
                             }});
  }
  pending.source_reads.push_back(
      {put, [&pending, index = pending.entries.size() - 1, memory, read = std::move(read)](const GoOn&) {
         Piece& piece = pending.entries[index].piece;
         piece.read = read(memory);
         piece.block = HashedBlock::of(memory);
       }});
}

void MessagePacker::add(size_t command_bytes, std::shared_ptr<const Fd> file, Extent range,
                        MakeCommand make_command) {
  add(command_bytes, std::move(make_command));
  if (range.length == 0) return;
  const MutableBytes memory = add_payload(range.length);
  ++current_->reads;
  const int fd = file->get();
  engine_.read(fd, memory, range.offset,
               [this, pending = current_, index = current_->entries.size() - 1,
                file = std::move(file)](Result<> read) {
                 pending->entries[index].piece.read = std::move(read);
                 if (--pending->reads == 0) wake_();
               });
}

}  // namespace penstock::send
