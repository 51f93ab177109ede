#include "link/bundle.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fd.h"
#include "base/units.h"

namespace penstock::link {

std::unique_ptr<Link> open_link(Context& context, Handshake& handshake, LinkId id, size_t strands,
                                StrandWatch watch) {
  CHECK(context.has_free_window());
  std::vector<Buffer> window(context.layout.link_buffers);
  for (Buffer& buffer : window) buffer = context.receive_pool->try_acquire();
  context.count(&Counters::links);
  if (strands == 1) return handshake.finish(id, 1, std::move(window), std::move(watch.sent_bytes));
  auto bundle = std::make_unique<Bundle>(context, id, strands, std::move(window));
  bundle->add(handshake, std::move(watch));
  return bundle;
}

Bundle::Bundle(Context& context, LinkId id, size_t strands, std::vector<Buffer> window)
    : context_(context),
      id_(id),
      most_strands_(strands),
      strand_buffers_(window.size() / strands),
      reserve_(std::move(window)),
      inbox_(context.loop) {
  context_.bundles[id_] = this;
}

Result<> Bundle::has_room_for(const Handshake& handshake) const {
  if (reserve_.size() < strand_buffers_ || strands_.size() >= most_strands_ ||
      handshake.peer_striping()->strands != most_strands_ || handshake.key_name() != key_name_) {
    return fail(closed::kBusy, "the link has no room for another connection");
  }
  if (handshake.max_payload_bytes() < max_payload_bytes_) {
    return fail(EMSGSIZE, "its adapter carries only messages of {}. Set buffer_size to that.",
                format_bytes(handshake.max_payload_bytes()));
  }
  return {};
}

void Bundle::add(Handshake& handshake, StrandWatch watch) {
  const auto share = reserve_.end() - static_cast<ptrdiff_t>(strand_buffers_);
  std::vector<Buffer> window(std::make_move_iterator(share), std::make_move_iterator(reserve_.end()));
  reserve_.erase(share, reserve_.end());
  const bool is_first = max_payload_bytes_ == 0;
  Strand& strand = strands_.emplace_front(*this);
  strand.link = handshake.finish(id_, most_strands_, std::move(window), std::move(watch.sent_bytes));
  strand.on_broken = std::move(watch.on_broken);
  strand.is_confirmed = is_first || context_.role == Role::sending;
  strand.link->start(strand);
  if (!is_first) return;
  max_payload_bytes_ = strand.link->max_payload_bytes();
  transport_ = strand.link->transport();
  peer_address_ = strand.link->peer_address();
  key_name_ = strand.link->key_name();
}

size_t Bundle::credits() const {
  size_t credits = 0;
  for (const Strand& strand : strands_) credits += strand.link->credits();
  return credits;
}

void Bundle::send(Message message) {
  const auto strand =
      std::ranges::find_if(strands_, [](const Strand& one) { return one.link->credits() > 0; });
  // A strand that has failed takes its credits with it before it tells. The number is spent all the same, so
  // that nothing is delivered behind the gap.
  message.commands += text_of(encode_message_number(next_to_send_++));
  if (strand == strands_.end()) return;
  strand->link->send(std::move(message));
  strands_.splice(strands_.end(), strands_, strand);
}

void Bundle::close() {
  inbox_.stop();
  let_go();
}

void Bundle::on_message(Strand& strand, Message message) {
  strand.is_confirmed = true;
  const std::optional<uint64_t> number = take_message_number(message.commands);
  if (!number || *number < next_to_deliver_ || !early_.emplace(*number, std::move(message)).second) {
    inbox_.end(violation("a message without a number of its own").value());
    strands_.clear();
    let_go();
  }
  for (; !early_.empty() && early_.begin()->first == next_to_deliver_; ++next_to_deliver_)
    inbox_.add(std::move(early_.extract(early_.begin()).mapped()));
  inbox_.deliver();
}

void Bundle::on_credit(Strand& strand) {
  strand.is_confirmed = true;
  inbox_.note_credit();
  inbox_.deliver();
}

void Bundle::on_closed(Strand& strand, const Error& cause) {
  if (cause.code == closed::kByPeer) {
    // What came before the goodbye may still be on its way over the other strands.
    goodbye_ = cause;
    stop_growing();
  } else if (strand.is_confirmed) {
    if (strand.on_broken) strand.on_broken(cause);
    inbox_.end(cause);
  }
  strands_.remove_if([&](const Strand& one) { return &one == &strand; });
  if (strands_.empty() && !early_.empty())
    inbox_.end({ECONNRESET, "one of its connections has lost a message"});
  if (strands_.empty()) inbox_.end(goodbye_.value_or(cause));
  if (inbox_.has_ended()) let_go();
  inbox_.deliver();
}

void Bundle::stop_growing() {
  context_.bundles.erase(id_);
  reserve_.clear();
}

/// The strands that are left say goodbye, so that the peer blames the one that has not.
void Bundle::let_go() {
  stop_growing();
  early_.clear();
  for (const Strand& strand : strands_) strand.link->close();
  strands_.clear();
}

}  // namespace penstock::link
