#include "send/outgoing.h"

namespace penstock::send {
namespace {

/// Each small file holds a descriptor until its message leaves.
constexpr size_t kCommandsPerMessage = 128;
constexpr size_t kPieceAlignment = 4 * kKiB;

}  // namespace

Outgoing::Outgoing(EventLoop& loop, disk::Engine& engine, BufferPool& pool, std::function<void()> wake)
    : loop_(loop), engine_(engine), pool_(pool), wake_(std::move(wake)), rate_timer_(loop, wake_) {}

void Outgoing::use(link::Link* link) {
  link_ = link;
  queue_.clear();
}

bool Outgoing::open() {
  if (link_ == nullptr || link_->credits() <= queue_.size()) return false;
  current_ = std::make_shared<Parcel>();
  return true;
}

bool Outgoing::close() {
  const std::shared_ptr<Parcel> parcel = std::exchange(current_, nullptr);
  if (!parcel->entries.empty()) queue_.push_back(parcel);
  return !parcel->entries.empty();
}

uint64_t Outgoing::flush() {
  uint64_t sent_bytes = 0;
  while (!queue_.empty() && queue_.front()->reads == 0 && link_->credits() > 0) {
    const std::shared_ptr<Parcel> parcel = std::move(queue_.front());
    queue_.pop_front();
    link::Message message{.buffer = std::move(parcel->buffer), .payload_bytes = parcel->payload_bytes};
    for (const Entry& entry : parcel->entries) {
      if (!entry.seal) {
        message.commands += entry.encoded;
      } else if (const std::optional<wire::Command> command = entry.seal(entry.piece)) {
        message.commands += wire::encode(*command);
      }
    }
    if (message.commands.empty()) continue;
    sent_bytes += message.payload_bytes;
    link_->send(std::move(message));
  }
  return sent_bytes;
}

bool Outgoing::has_room(size_t command_bytes) const {
  return current_->entries.size() < kCommandsPerMessage &&
         current_->command_bytes + command_bytes <= link::kMaxCommandBytes;
}

size_t Outgoing::payload_room() {
  if (payload_held_ || (!current_->buffer && pool_.available() == 0)) return 0;
  if (const Duration delay = rate_.delay(loop_.now()); delay > Duration(0)) {
    rate_timer_.start(delay);
    return 0;
  }
  return max_payload_bytes() - current_->payload_bytes;
}

size_t Outgoing::piece_room() {
  if (!has_room(kShortCommandBytes) || current_->payload_bytes % kPieceAlignment != 0) return 0;
  return std::min<uint64_t>(payload_room(), rate_.largest_piece());
}

bool Outgoing::try_add(const wire::Command& command) {
  std::string encoded = wire::encode(command);
  if (!has_room(encoded.size())) return false;
  current_->command_bytes += encoded.size();
  current_->entries.push_back({.encoded = std::move(encoded)});
  return true;
}

void Outgoing::add(size_t command_bytes, Seal seal) {
  current_->command_bytes += command_bytes;
  current_->entries.push_back({.seal = std::move(seal)});
}

void Outgoing::add(size_t command_bytes, std::shared_ptr<const Fd> file, Extent range, Seal seal) {
  add(command_bytes, std::move(seal));
  if (range.length == 0) return;
  Parcel& parcel = *current_;
  if (!parcel.buffer) parcel.buffer = pool_.try_acquire();
  CHECK(parcel.buffer && parcel.payload_bytes + range.length <= max_payload_bytes());
  const MutableBytes memory = parcel.buffer.payload().subspan(parcel.payload_bytes, range.length);
  parcel.entries.back().piece = {.data = memory, .payload_offset = parcel.payload_bytes};
  parcel.payload_bytes += range.length;
  ++parcel.reads;
  rate_.charge(range.length, loop_.now());
  const int fd = file->get();
  engine_.read(
      fd, memory, range.offset,
      [this, parcel = current_, index = parcel.entries.size() - 1, file = std::move(file)](Result<> read) {
        parcel->entries[index].piece.read = std::move(read);
        if (--parcel->reads == 0) wake_();
      });
}

}  // namespace penstock::send
