#include "link/attempt.h"

#include <utility>

namespace penstock::link {
namespace {

/// Whether the peer itself has answered, so that no other address of its name or transport would do better.
bool is_answer(const Error& error) {
  return error.code == closed::kRefused || error.code == closed::kVersion || error.code == closed::kBusy ||
         error.code == kOtherListener;
}

}  // namespace

Attempt::Attempt(Context& context, Carrier& carrier, const Address& peer, Striping wish,
                 std::function<void()> changed)
    : context_(context),
      carrier_(carrier),
      wish_(wish),
      changed_(std::move(changed)),
      tell_(context.loop, [this] { tell(); }) {
  if (auto addresses = resolve_numeric(peer)) {
    on_resolved(std::move(addresses));
    return;
  }
  context_.resolver->submit([this, peer, &loop = context_.loop, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;  // Or attempts that were given up would pile up behind a slow name service.
    loop.post([this, alive, addresses = resolve(peer)]() mutable {
      if (!alive.expired()) on_resolved(std::move(addresses));
    });
  });
}

Handshake::State Attempt::state() const {
  if (has_failed_) return Handshake::State::failed;
  // A handshake that has failed may not be the last.
  if (!handshake_ || handshake_->state() == Handshake::State::failed) return Handshake::State::proving;
  return handshake_->state();
}

void Attempt::on_resolved(Result<std::vector<SocketAddress>> addresses) {
  if (!addresses) {
    give_up(std::move(addresses.error()), true);
    return;
  }
  addresses_.assign(addresses->begin(), addresses->end());
  try_addresses();
}

void Attempt::try_addresses() {
  for (; !addresses_.empty(); addresses_.pop_front()) {
    auto channel = carrier_.connect(addresses_.front());
    if (channel) {
      key_changes_ = context_.key_changes;
      handshake_ = std::make_unique<Handshake>(context_, std::move(*channel), [this] { on_change(); }, wish_);
      return;
    }
    if (!error_) error_ = std::move(channel.error());
  }
  give_up(*error_, false);
}

void Attempt::on_change() {
  if (handshake_->state() != Handshake::State::failed) {
    tell();
    return;
  }
  const bool may_be_lost = handshake_->may_have_lost_request();
  Error cause = std::exchange(handshake_, nullptr)->error();
  if (cause.code == closed::kRefused && key_changes_ != context_.key_changes) {
    try_addresses();  // The refusal says nothing of the key that is in use now.
    return;
  }
  if (is_answer(cause)) {
    give_up(std::move(cause), true);
    tell();  // Before the key can change.
    return;
  }
  had_second_chance_ = may_be_lost && !had_second_chance_;
  if (!had_second_chance_) addresses_.pop_front();
  if (!error_) error_ = std::move(cause);
  try_addresses();
}

void Attempt::give_up(Error cause, bool is_final) {
  error_ = std::move(cause);
  has_failed_ = true;
  is_final_ = is_final;
  tell_.start(Duration(0));
}

void Attempt::tell() {
  tell_.cancel();
  const std::function<void()> changed = changed_;  // The call may destroy the attempt.
  changed();
}

}  // namespace penstock::link
