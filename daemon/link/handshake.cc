#include "link/handshake.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/fd.h"
#include "base/text.h"
#include "link/worker_link.h"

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

Handshake::Handshake(Context& context, std::unique_ptr<Channel> channel, std::function<void()> changed,
                     Striping wish)
    : context_(context),
      agreement_{std::move(channel)},
      peer_address_(agreement_.channel->peer_address()),
      own_striping_(wish),
      connected_(!dialing()),
      deadline_(context.loop, [this] { on_deadline(); }),
      changed_(context.loop, std::move(changed)) {
  own_striping_.buffers = static_cast<uint16_t>(context.layout.link_buffers);
  own_striping_.strands = static_cast<uint8_t>(std::min<size_t>(wish.strands, context.layout.most_strands()));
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
  if (const size_t mtu = agreement_.channel->mtu_bytes();
      mtu != 0 && dialing() && authenticated_ && agreement_.theirs.window == 0) {
    cause.message = fmt::format(
        "small RDMA packets pass, but a full one got no answer. Give both interfaces and the switches "
        "between them the same MTU; packets from here carry {} bytes ({})",
        mtu, cause.message);
  }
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
    if (dialing()) TRY(agreement_.tls->offer_striping());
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
  agreement_.theirs = TRY(decode_terms(encoded));
  TRY(receive_striping());
  if (!agreement_.tls->drained()) return violation("bytes beyond its terms");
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

Result<> Handshake::receive_striping() {
  using Purpose = Striping::Purpose;
  const bool joins = dialing() && own_striping_.purpose == Purpose::join;
  const Failure other_listener = fail(kOtherListener, "it leads to another receiver");
  if (!agreement_.tls->knows_striping()) return joins ? other_listener : Result<>();
  std::array<std::byte, Striping::kBytes> encoded;
  TRY(agreement_.tls->read(encoded));
  peer_striping_ = TRY(decode_striping(encoded));
  if (joins && peer_striping_->purpose == Purpose::other_listener) return other_listener;
  if (joins && peer_striping_->purpose == Purpose::no_room)
    return fail(closed::kBusy, "the receiver has no room for another connection");
  if (peer_striping_->purpose > Purpose::join ||
      (dialing() && peer_striping_->strands > context_.layout.most_strands())) {
    return violation("impossible terms");
  }
  return {};
}

size_t Handshake::own_payload_bytes() const {
  const size_t adapter_bytes = agreement_.channel->max_frame_bytes() - kHeadBytes - kMaxRecordBytes;
  return std::min(context_.layout.payload_bytes, std::bit_floor(adapter_bytes));
}

size_t Handshake::max_payload_bytes() const {
  return std::min<size_t>(own_payload_bytes(), agreement_.theirs.payload_bytes);
}

Result<> Handshake::write_terms(Terms::Step step) {
  const Channel& channel = *agreement_.channel;
  agreement_.ours = {.step = step,
                     .encrypt = context_.settings.encrypt,
                     .payload_bytes = static_cast<uint32_t>(own_payload_bytes()),
                     .window = static_cast<uint16_t>(context_.layout.window),
                     .control_credits = static_cast<uint16_t>(channel.control_credits())};
  std::string terms(text_of(encode(agreement_.ours)));
  if (agreement_.tls->knows_striping()) terms += text_of(encode(own_striping_));
  // This fills the largest packet of RoCE and InfiniBand. So a path that drops those fails here, where
  // another can still be chosen, and not under the first file.
  return agreement_.tls->write_padded(bytes_of(terms),
                                      channel.mtu_bytes() == 0 ? 0 : kMaxHandshakeBytes - kHeadBytes);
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
    // TCP repeats its request within the deadline. RoCE and InfiniBand do so only after 5.12 s.
    may_have_lost_request_ = agreement_.channel->transport() == Transport::rdma;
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

void Handshake::decline(Striping::Purpose reason) {
  own_striping_.purpose = reason;
  error_ = Error{closed::kBusy, "it has no link to join here"};
  state_ = State::proving;
  deadline_.start(context_.settings.timeouts.handshake);
  if (write_terms(Terms::Step::admitted))
    agreement_.channel->send({.kind = FrameKind::handshake, .records = agreement_.tls->take_output()});
}

std::unique_ptr<Link> Handshake::finish(LinkId id, size_t strands, std::vector<Buffer> window,
                                        ByteMeter sent_bytes) {
  CHECK(state_ == State::ready);
  deadline_.cancel();
  changed_.cancel();
  // If the terms cannot be written, the empty frame makes the peer hang up, and the link ends like any other.
  if (!dialing()) {
    own_striping_.strands = static_cast<uint8_t>(strands);
    own_striping_.link = id;
    OutgoingFrame& admission = agreement_.last_handshake_frame.emplace();
    admission.kind = FrameKind::handshake;
    if (write_terms(Terms::Step::admitted)) admission.records = agreement_.tls->take_output();
  }
  if (strands > 1) {
    agreement_.ours.window = window_of_strand(agreement_.ours.window, own_striping_.buffers, strands);
    agreement_.theirs.window = window_of_strand(agreement_.theirs.window, peer_striping_->buffers, strands);
  }
  agreement_.window = std::move(window);
  agreement_.sent_bytes = std::move(sent_bytes);
  return open_on_worker(context_, std::move(agreement_));
}

}  // namespace penstock::link
