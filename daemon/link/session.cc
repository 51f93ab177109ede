#include "link/session.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/fd.h"
#include "base/text.h"

namespace penstock::link {

/// The user's hold on a session.
class Session::Handle final : public Link {
 public:
  explicit Handle(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  ~Handle() override {
    if (session_->state_ == State::open) session_->abort();
  }

  void start(Link::Handler& handler) override { session_->inbox_.start(handler); }
  size_t credits() const override { return session_->inbox_.is_open() ? session_->credits_.messages() : 0; }
  void send(Message message) override { session_->send(std::move(message)); }
  void close() override { session_->close(); }
  size_t max_payload_bytes() const override { return session_->max_payload_bytes_; }
  Transport transport() const override { return session_->transport_; }
  std::string peer_address() const override { return session_->peer_address_; }
  std::string key_name() const override { return session_->tls_->key().name; }

 private:
  std::shared_ptr<Session> session_;
};

std::unique_ptr<Link> Session::open(Context& context, Worker& worker, Agreement agreement,
                                    const std::vector<Key>& keys) {
  auto session = std::make_shared<Session>(context, worker, agreement);
  Channel& channel = *session->channel_;
  if (worker.thread) channel.join_loop(worker.loop);
  channel.open();
  for (Buffer& buffer : agreement.window) channel.post(std::move(buffer));
  if (agreement.last_handshake_frame) channel.send(std::move(*agreement.last_handshake_frame));
  session->check_key(keys);  // It may have been withdrawn while the peer waited in line.
  return std::make_unique<Handle>(std::move(session));
}

Session::Session(Context& context, Worker& worker, Agreement& agreement)
    : context_(context),
      worker_(worker),
      channel_(std::move(agreement.channel)),
      tls_(std::move(agreement.tls)),
      credits_(agreement.ours, agreement.theirs),
      max_payload_bytes_(agreement.max_payload_bytes()),
      encrypt_(agreement.ours.encrypt || agreement.theirs.encrypt),
      transport_(channel_->transport()),
      peer_address_(channel_->peer_address()),
      sent_bytes_(std::move(agreement.sent_bytes)),
      inbox_(worker.loop),
      advance_(worker.loop, [this] { advance(); }),
      tick_(worker.loop, [this] { tick(); }),
      goodbye_deadline_(worker.loop, [this] { abort(); }) {
  worker_.sessions.push_back(this);
  channel_->set_handler(*this);
  if (credits_.messages() > 0) inbox_.note_credit();
  tick_.start(context_.settings.timeouts.heartbeat);
  schedule();
}

Session::~Session() {
  drop_channel();
  std::erase(worker_.sessions, this);
}

void Session::check_key(const std::vector<Key>& keys) {
  if (context_.role == Role::sending || std::ranges::count(keys, tls_->key()) > 0) return;
  inbox_.drop_messages();
  on_failed(
      {closed::kRefused, fmt::format("the key \"{}\" is no longer accepted", printable(tls_->key().name))});
}

void Session::drop_channel() {
  if (channel_ && worker_.thread) {
    channel_->leave_loop();
    context_.mailbox.post([channel = std::move(channel_)] {});
  }
  channel_.reset();
}

void Session::abort() {
  const std::shared_ptr<Session> last_hold = std::move(self_);
  inbox_.end({ECANCELED, "the link was ended here"});
  drop_channel();
  inbox_.stop();
  advance_.cancel();
  tick_.cancel();
  goodbye_deadline_.cancel();
}

void Session::send(Message message) {
  if (!inbox_.is_open()) return;
  CHECK(message.commands.size() <= kMaxCommandBytes + kMessageNumberBytes &&
        message.payload_bytes <= max_payload_bytes_);
  if (sent_bytes_) *sent_bytes_ += message.payload_bytes;
  if (message.payload_bytes == 0) {
    message.buffer = {};
  } else {
    CHECK(message.buffer && &message.buffer.pool() == context_.send_pool.get());
  }
  if (Result<> sent = transmit(Envelope::Type::message, std::move(message)); !sent) on_failed(sent.error());
}

void Session::close() {
  if (state_ != State::open) return;
  state_ = State::closing;
  if (inbox_.has_ended()) {
    abort();
    return;
  }
  inbox_.stop();
  self_ = shared_from_this();
  goodbye_deadline_.start(context_.settings.timeouts.silence);
  send_control();  // Now, in case the loop never runs again.
}

// The plaintext is the envelope, the payload if the link encrypts, and the commands. The envelope is first
// because it alone says where the commands begin: no change to a head can pass payload off as commands.
Result<> Session::transmit(Envelope::Type type, Message message) {
  Envelope envelope = credits_.spend(type);
  envelope.payload_bytes = static_cast<uint32_t>(message.payload_bytes);
  envelope.command_bytes = static_cast<uint32_t>(message.commands.size());
  const auto encoded = encode(envelope);
  if (encrypt_ && message.payload_bytes > 0) {
    TRY(tls_->write(encoded));
    TRY(tls_->write_in_place(message.buffer.payload().first(message.payload_bytes)));
  } else {
    message.commands.insert(0, text_of(encoded));  // One record instead of two.
  }
  if (!message.commands.empty()) TRY(tls_->write(bytes_of(message.commands)));
  heartbeat_due_ = false;
  channel_->send({FrameKind::session, std::move(message.buffer), message.payload_bytes, tls_->take_output()});
  return {};
}

Result<> Session::receive(IncomingFrame frame) {
  if (frame.head.payload_bytes > max_payload_bytes_) return violation("more payload than was agreed");
  const MutableBytes payload = frame.buffer.payload().first(frame.head.payload_bytes);
  tls_->set_input(encrypt_ ? payload : Bytes(), frame.records);
  std::array<std::byte, Envelope::kBytes> encoded;
  TRY(tls_->read(encoded));
  const Envelope envelope = TRY(decode_envelope(encoded));
  if (envelope.payload_bytes != payload.size())
    return violation("a payload of another length than it signed");
  if (encrypt_) TRY(tls_->read(payload));
  std::string commands(envelope.command_bytes, '\0');
  TRY(tls_->read(std::as_writable_bytes(std::span(commands))));
  if (!tls_->drained()) return violation("bytes beyond the end of a frame");

  TRY(credits_.receive(envelope));
  if (envelope.message_credits > 0) inbox_.note_credit();
  if (envelope.type == Envelope::Type::goodbye) return fail(closed::kByPeer, "the peer closed the link");
  if (envelope.type == Envelope::Type::credit) {
    channel_->post(std::move(frame.buffer));
    return {};
  }
  frame.buffer.divert([weak = weak_from_this(), &worker = worker_](Buffer buffer) {
    Task give_back = [weak, buffer = std::move(buffer)]() mutable {
      if (const auto session = weak.lock()) session->take_back(std::move(buffer));
    };
    if (weak.expired()) return;
    if (worker.thread) {
      worker.loop.post(std::move(give_back));
    } else {
      give_back();
    }
  });
  // Now, while the payload is in this processor's cache.
  const auto block = context_.role == Role::receiving ? HashedBlock::of(payload) : std::nullopt;
  inbox_.add({std::move(commands), std::move(frame.buffer), payload.size(), block});
  return {};
}

void Session::take_back(Buffer buffer) {
  if (inbox_.has_ended()) return;
  channel_->post(std::move(buffer));
  credits_.release_message();
  schedule();
}

void Session::on_frame(IncomingFrame frame) {
  if (inbox_.has_ended()) return;
  heard_ = true;
  if (Result<> received = receive(std::move(frame)); !received) on_failed(std::move(received.error()));
  schedule();
}

void Session::on_failed(Error cause) {
  inbox_.end(std::move(cause));
  schedule();
}

void Session::schedule() {
  if (!advance_.running()) advance_.start(Duration(0));
}

void Session::advance() {
  const std::shared_ptr<Session> hold = shared_from_this();
  if (inbox_.has_ended() && state_ != State::open) {
    abort();
    return;
  }
  if (inbox_.has_ended()) drop_channel();
  inbox_.deliver();
  send_control();  // Last, since an answer from the handler returns the credits for nothing.
}

void Session::send_control() {
  if (inbox_.has_ended()) return;
  Result<> sent;
  if (state_ == State::closing && credits_.can_say_goodbye()) {
    state_ = State::said_goodbye;  // The peer hangs up once it has read this far.
    sent = transmit(Envelope::Type::goodbye, {});
  } else if (state_ == State::open && *unanswered_ticks_ <= 1 &&
             credits_.should_send_control(heartbeat_due_)) {
    sent = transmit(Envelope::Type::credit, {});
  }
  if (!sent) on_failed(std::move(sent.error()));
}

// Silence is counted in ticks, not read from the clock, so that a stall of this process is not blamed on the
// peer.
void Session::tick() {
  if (inbox_.has_ended()) return;
  const Timeouts& timeouts = context_.settings.timeouts;
  const bool progressed = std::exchange(progress_, channel_->progress()) != channel_->progress();
  silence_ = std::exchange(heard_, false) || progressed ? Duration(0) : silence_ + timeouts.heartbeat;
  if (silence_ >= timeouts.silence) {
    on_failed({closed::kSilent, fmt::format("the peer has been silent for {}: it is stopped or unreachable",
                                            format_duration(silence_))});
    return;
  }
  // A worker falls silent with its endpoint's loop, for which it must not vouch.
  if (worker_.thread && (*unanswered_ticks_)++ == 0)
    context_.mailbox.post([ticks = unanswered_ticks_] { *ticks = 0; });
  heartbeat_due_ = true;
  send_control();
  tick_.start(timeouts.heartbeat);
}

}  // namespace penstock::link
