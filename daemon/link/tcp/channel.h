#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/buffer_pool.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/result.h"
#include "link/channel.h"

namespace penstock::link::tcp {

class SocketChannel final : public Channel {
 public:
  /// `socket` is non-blocking, and connected unless `connecting`.
  static Result<std::unique_ptr<Channel>> create(EventLoop& loop, Fd socket, const SocketAddress& peer,
                                                 bool connecting);

  void leave_loop() override { watch_.reset(); }
  void join_loop(EventLoop& loop) override;
  void expect_handshake() override { expecting_ = true; }
  void open() override {}
  void post(Buffer buffer) override { posted_.push_back(std::move(buffer)); }
  void send(OutgoingFrame frame) override;

  /// Frames wait in the socket, not in buffers, so control credits cost nothing. With many of them,
  /// heartbeats go on while their return is stuck behind a window of data on a slow network.
  size_t control_credits() const override { return kMaxWindow; }
  uint64_t progress() const override { return received_bytes_; }
  Transport transport() const override { return Transport::tcp; }
  std::string peer_address() const override { return to_string(peer_); }

 private:
  struct Unsent {
    std::array<std::byte, kHeadBytes> head;
    OutgoingFrame frame;
  };

  SocketChannel(Fd socket, const SocketAddress& peer, bool connecting)
      : socket_(std::move(socket)), peer_(peer), connecting_(connecting) {}

  Result<> watch(EventLoop& loop, uint32_t events);
  void on_events(uint32_t events);
  Result<> finish_connecting();
  void write_queue();
  Result<> read_frames();
  Result<bool> read_some();
  Result<> begin_frame();

  Fd socket_;
  std::unique_ptr<Watch> watch_;
  const SocketAddress peer_;
  bool connecting_;

  std::deque<Unsent> unsent_;
  size_t written_bytes_ = 0;  ///< Of the first unsent frame.

  bool expecting_ = true;
  std::vector<std::byte> handshake_room_;
  std::vector<Buffer> posted_;  ///< The last is used first: it is the likeliest to be in the cache.
  std::array<std::byte, kHeadBytes> head_{};
  size_t head_bytes_ = 0;
  std::optional<IncomingFrame> incoming_;
  MutableBytes missing_;  ///< The part of the incoming frame that has yet to arrive.
  uint64_t received_bytes_ = 0;
};

/// The error for a failed connect(2).
Failure connect_failure(int code);

}  // namespace penstock::link::tcp
