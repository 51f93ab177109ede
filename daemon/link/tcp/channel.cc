#include "link/tcp/channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include <algorithm>

#include "base/units.h"

namespace penstock::link::tcp {
namespace {

/// How much one channel reads before the loop moves on, so that a payload is still in the cache when it is
/// hashed and the other links get their turn.
constexpr uint64_t kReadBudgetBytes = kMiB;
constexpr size_t kFramesPerWrite = 16;

}  // namespace

// Never the system's code where that would read as one of closed::.
Failure connect_failure(int code) {
  return fail(code == EACCES ? EPERM : code, "TCP: {}. {}", errno_text(code),
              code == ECONNREFUSED ? "Check that penstockd runs there and listens on this address for TCP."
                                   : "Check the address, the route and any firewall.");
}

Result<std::unique_ptr<Channel>> SocketChannel::create(EventLoop& loop, Fd socket, const SocketAddress& peer,
                                                       bool connecting) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  std::unique_ptr<SocketChannel> channel(new SocketChannel(std::move(socket), peer, connecting));
  TRY(channel->watch(loop, connecting ? EPOLLOUT : EPOLLIN));
  return channel;
}

Result<> SocketChannel::watch(EventLoop& loop, uint32_t events) {
  watch_ = TRY(Watch::create(loop, socket_.get(), events, [this](uint32_t ready) { on_events(ready); }));
  return {};
}

void SocketChannel::join_loop(EventLoop& loop) {
  Result<> watched = watch(loop, unsent_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
  if (!watched) fail_with(std::move(watched.error()));
}

void SocketChannel::on_events(uint32_t events) {
  Result<> handled;
  if (connecting_) {
    handled = finish_connecting();
  } else {
    if ((events & EPOLLOUT) != 0) write_queue();
    if ((events & ~EPOLLOUT) != 0) handled = read_frames();
  }
  if (handled) return;
  watch_.reset();
  fail_with(std::move(handled.error()));
}

Result<> SocketChannel::finish_connecting() {
  int code = 0;
  socklen_t size = sizeof code;
  if (::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &size) != 0) code = errno;
  if (code != 0) return connect_failure(code);
  connecting_ = false;
  watch_->set_events(EPOLLIN);
  handler().on_connected();
  return {};
}

void SocketChannel::send(OutgoingFrame frame) {
  unsent_.push_back({encode(frame.head()), std::move(frame)});
  if (unsent_.size() == 1) write_queue();
}

void SocketChannel::write_queue() {
  while (!unsent_.empty()) {
    std::array<iovec, 3 * kFramesPerWrite> pieces;
    msghdr message{.msg_iov = pieces.data()};
    size_t skip_bytes = written_bytes_;
    size_t offered_bytes = 0;
    const auto add = [&](Bytes bytes) {
      const size_t skipped = std::min(skip_bytes, bytes.size());
      skip_bytes -= skipped;
      bytes = bytes.subspan(skipped);
      offered_bytes += bytes.size();
      if (!bytes.empty()) pieces[message.msg_iovlen++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    };
    for (size_t i = 0; i < std::min(unsent_.size(), kFramesPerWrite); ++i) {
      const OutgoingFrame& frame = unsent_[i].frame;
      add(unsent_[i].head);
      if (frame.buffer) add(frame.buffer.payload().first(frame.payload_bytes));
      add(bytes_of(frame.records));
    }

    const ssize_t count = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count < 0) {
      // Reading reports the end, after whatever the peer said last. No later frame may follow a torn one.
      ::shutdown(socket_.get(), SHUT_RDWR);
      unsent_.clear();
      written_bytes_ = 0;
      break;
    }
    written_bytes_ += count;
    while (!unsent_.empty() && written_bytes_ >= unsent_.front().frame.head().frame_bytes()) {
      written_bytes_ -= unsent_.front().frame.head().frame_bytes();
      unsent_.pop_front();
    }
    if (static_cast<size_t>(count) < offered_bytes) break;
  }
  if (watch_) watch_->set_events(unsent_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

Result<> SocketChannel::read_frames() {
  const uint64_t budget_end = received_bytes_ + kReadBudgetBytes;
  for (bool more = true; more && received_bytes_ < budget_end;) {
    more = TRY(read_some());
    if (incoming_ && missing_.empty()) {
      IncomingFrame frame = std::move(*incoming_);
      incoming_.reset();
      handler().on_frame(std::move(frame));
    }
    if (!incoming_ && head_bytes_ == kHeadBytes) TRY(begin_frame());
  }
  return {};
}

/// Reads the rest of this frame and the head of the next in one call. False if the socket is now empty.
Result<bool> SocketChannel::read_some() {
  std::array<iovec, 2> pieces{
      {{missing_.data(), missing_.size()}, {head_.data() + head_bytes_, kHeadBytes - head_bytes_}}};
  const ssize_t count = ::readv(socket_.get(), pieces.data(), pieces.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (count < 0) return fail(ECONNRESET, "the TCP connection broke: {}", errno_text(errno));
  if (count == 0) return fail(ECONNRESET, "the peer hung up without a goodbye");
  const auto read_bytes = static_cast<size_t>(count);
  const size_t body_bytes = std::min(read_bytes, missing_.size());
  missing_ = missing_.subspan(body_bytes);
  head_bytes_ += read_bytes - body_bytes;
  received_bytes_ += read_bytes;
  return head_bytes_ == kHeadBytes;
}

Result<> SocketChannel::begin_frame() {
  IncomingFrame frame{TRY(decode_head(head_))};
  head_bytes_ = 0;
  if (!std::exchange(expecting_, false)) {
    if (posted_.empty()) return violation("a frame out of turn");
    frame.buffer = std::move(posted_.back());
    posted_.pop_back();
  }
  TRY(check_fit(frame.head, frame.buffer));
  if (frame.buffer) {
    missing_ = frame_space(frame.buffer).first(frame.head.frame_bytes()).subspan(kHeadBytes);
  } else {
    handshake_room_.resize(frame.head.record_bytes);
    missing_ = handshake_room_;
  }
  frame.records = missing_.last(frame.head.record_bytes);
  incoming_ = std::move(frame);
  return {};
}

}  // namespace penstock::link::tcp
