#include "link/handshake.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/fd.h"
#include "base/text.h"

namespace penstock::link {
namespace {

Failure read_refusal(Bytes body, const Key& key) {
  switch (static_cast<Refusal>(body[0])) {
    case Refusal::key:
      return fail(closed::kRefused,
                  "the peer does not accept the key \"{}\". Both ends need the same key file.",
                  printable(key.name));
    case Refusal::version:
      return fail(closed::kVersion,
                  "the peer does not speak version {} of the link protocol. Upgrade the older.",
                  kProtocolVersion);
    case Refusal::busy:
      return fail(closed::kBusy, "the peer is busy, and its line of waiting senders is full");
  }
  return violation("an unknown refusal");
}

}  // namespace

Handshake::Handshake(Context& context, std::unique_ptr<Channel> channel, std::function<void()> changed)
    : context_(context),
      agreement_{std::move(channel)},
      peer_address_(agreement_.channel->peer_address()),
      connected_(!dialing()),
      deadline_(context.loop, [this] { on_deadline(); }),
      changed_(context.loop, std::move(changed)) {
  agreement_.channel->set_handler(*this);
  deadline_.start(dialing() ? context.settings.timeouts.connect : context.settings.timeouts.handshake);
}

void Handshake::on_connected() {
  connected_ = true;
  deadline_.start(context_.settings.timeouts.handshake);
  if (Result<> started = receive({}); !started) on_failed(std::move(started.error()));
}

void Handshake::on_frame(IncomingFrame frame) {
  if (error_) return;
  Result<> received = receive(frame);
  if (received) return;
  if (!dialing() && received.error().code == closed::kRefused) {
    refuse(Refusal::key, std::move(received.error()));
  } else {
    on_failed(std::move(received.error()));
  }
}

void Handshake::on_failed(Error cause) {
  // The channel found a head of another version. Ours tells the peer which one we speak.
  if (!error_ && !dialing() && cause.code == closed::kVersion) refuse(Refusal::version, cause);
  if (!error_) error_ = std::move(cause);
  deadline_.cancel();
  enter(State::failed);
}

Result<> Handshake::receive(const IncomingFrame& frame) {
  if (frame.head.kind == FrameKind::refusal) {
    return dialing() ? read_refusal(frame.records, agreement_.tls->key()) : violation("a refusal");
  }
  if (!agreement_.tls) {  // Not before now, so that a silent peer costs next to nothing.
    agreement_.tls =
        TRY(Tls::create(context_.tls, dialing() ? Tls::Side::client : Tls::Side::server, context_.keys));
  }
  Tls& tls = *agreement_.tls;
  tls.set_input(frame.records);
  if (authenticated_) return receive_terms();

  authenticated_ = TRY(tls.handshake());
  if (!authenticated_) {
    if (std::exchange(had_first_frame_, true)) return violation("an incomplete TLS handshake");
    if (dialing()) {  // A new channel has room for the first frame.
      agreement_.channel->send({.kind = FrameKind::handshake, .records = tls.take_output()});
    } else {
      send_and_expect();
    }
    return {};
  }
  if (!dialing()) return receive_terms();
  TRY(write_terms(Terms::Step::request));
  send_and_expect();
  deadline_.start(context_.settings.timeouts.silence);
  return {};
}

Result<> Handshake::receive_terms() {
  std::array<std::byte, Terms::kBytes> encoded;
  TRY(agreement_.tls->read(encoded));
  if (!agreement_.tls->drained()) return violation("bytes beyond its terms");
  agreement_.theirs = TRY(decode_terms(encoded));
  const Terms::Step step = agreement_.theirs.step;
  if ((step == Terms::Step::request) == dialing()) return violation("terms out of turn");

  // First, so that even after a stall a listener can admit the peer before the deadline says "queued".
  enter(step == Terms::Step::queued ? State::queued : State::ready);
  const Timeouts& timeouts = context_.settings.timeouts;
  deadline_.start(dialing() ? timeouts.silence : timeouts.heartbeat);
  if (step == Terms::Step::queued) {
    TRY(write_terms(Terms::Step::request));
    send_and_expect();
  }
  return {};
}

Result<> Handshake::write_terms(Terms::Step step) {
  const Channel& channel = *agreement_.channel;
  const size_t adapter_bytes = std::bit_floor(channel.max_frame_bytes() - kHeadBytes - kMaxRecordBytes);
  agreement_.ours = {
      .step = step,
      .encrypt = context_.settings.encrypt,
      .payload_bytes = static_cast<uint32_t>(std::min(context_.layout.payload_bytes, adapter_bytes)),
      .window = static_cast<uint16_t>(context_.layout.window),
      .control_credits = static_cast<uint16_t>(channel.control_credits())};
  return agreement_.tls->write(encode(agreement_.ours));
}

void Handshake::send_and_expect() {
  agreement_.channel->expect_handshake();
  agreement_.channel->send({.kind = FrameKind::handshake, .records = agreement_.tls->take_output()});
}

// Hanging up straight away could destroy the refusal on its way, so that is left to the peer or the deadline.
void Handshake::refuse(Refusal reason, Error cause) {
  error_ = std::move(cause);
  state_ = State::proving;
  agreement_.channel->send(
      {.kind = FrameKind::refusal, .records = std::string(1, static_cast<char>(reason))});
}

void Handshake::turn_away() {
  deadline_.start(context_.settings.timeouts.handshake);
  refuse(Refusal::busy, {closed::kBusy, "too many senders are waiting already"});
}

void Handshake::on_deadline() {
  const Timeouts& timeouts = context_.settings.timeouts;
  if (state_ == State::ready && !dialing()) {
    state_ = State::queued;
    queued_at_ = context_.loop.now();
    deadline_.start(timeouts.silence);
    if (Result<> written = write_terms(Terms::Step::queued); !written) {
      on_failed(std::move(written.error()));
    } else {
      send_and_expect();
    }
  } else if (!connected_) {
    on_failed({ETIMEDOUT, fmt::format("no answer within {}. Check the address, the route and any firewall.",
                                      format_duration(timeouts.connect))});
  } else {
    on_failed({closed::kSilent, "the peer connected, but did not finish the handshake in time"});
  }
}

void Handshake::enter(State state) {
  if (state_ == State::failed || state_ == state) return;
  state_ = state;
  changed_.start(Duration(0));
}

std::unique_ptr<Link> Handshake::finish() {
  CHECK(state_ == State::ready);
  deadline_.cancel();
  changed_.cancel();
  std::optional<OutgoingFrame> admission;
  // If the terms cannot be written, the empty frame makes the peer hang up, and the link ends like any other.
  if (!dialing()) {
    admission = {.kind = FrameKind::handshake};
    if (write_terms(Terms::Step::admitted)) admission->records = agreement_.tls->take_output();
  }
  return Session::open(context_, std::move(agreement_), std::move(admission));
}

}  // namespace penstock::link
