#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/event_loop.h"
#include "base/result.h"
#include "link/attempt.h"
#include "link/backoff.h"
#include "link/bundle.h"
#include "link/handshake.h"
#include "link/ways.h"

namespace penstock::link {
namespace {

/// A round tries the ways in their order, over the preferred carrier and then over the other, until one gives
/// a link. While that link lasts, further strands join it over the same carrier.
class RetryingDialer final : public Dialer {
 public:
  RetryingDialer(Context& context, Carriers& carriers, std::vector<Address> addresses, Handler& handler)
      : context_(context),
        carriers_(carriers),
        handler_(handler),
        ways_(std::move(addresses), context.settings.timeouts),
        backoff_(context.loop.runtime(), context.settings.timeouts),
        pause_(context.loop, [this] { begin_round(); }),
        join_timer_(context.loop, [this] { add_strands(); }),
        ways_changed_(context.loop, [this] { handler_.on_ways_changed(); }) {}

  void connect() override {
    if (trying_) return;
    cancel();
    trying_ = true;
    reconnecting_ = false;
    backoff_.reset();
    pause_.start(Duration(0));
  }

  void reconnect(const Error& cause) override {
    if (trying_) return;
    ways_.note_link_failed(cause, context_.loop.now());
    cancel();
    trying_ = true;
    reconnecting_ = true;
    if (context_.loop.now() - linked_at_ >= context_.settings.timeouts.longest_backoff) backoff_.reset();
    pause_.start(backoff_.next());
  }

  void try_now() override {
    backoff_.reset();
    if (pause_.running()) pause_.start(Duration(0));
  }

  void cancel() override {
    trying_ = false;
    pause_.cancel();
    attempt_.reset();
    link_id_.reset();
    join_timer_.cancel();
    ways_.end_link();
    ways_changed_.start(Duration(0));
  }

  std::string fallback_reason() const override { return fallback_reason_; }
  const std::vector<Way>& ways() const override { return ways_.all(); }
  const Address& lead() const override { return address_of(ways_.lead()); }

 private:
  struct Route {
    size_t way;
    Carrier* carrier;
  };
  struct Join {
    size_t way;
    LinkId link;
    std::unique_ptr<Attempt> attempt;
    std::optional<Error> failure;  ///< Over the link's carrier. The attempt then only asks who is there.
  };

  const Address& address_of(size_t way) const { return ways_.all()[way].address; }

  void begin_round() {
    routes_.clear();
    failures_.clear();
    preferred_errors_.assign(ways_.all().size(), "");
    for (const std::vector<size_t>& group : ways_.order()) {
      for (Carrier* const carrier : {carriers_.preferred.get(), carriers_.required.get()}) {
        for (const size_t way : group) {
          if (carrier != nullptr) routes_.push_back({way, carrier});
        }
      }
    }
    try_route();
  }

  void try_route() {
    const Settings& settings = context_.settings;
    const size_t strands = std::max({settings.workers, settings.strands, ways_.all().size()});
    attempt_ = std::make_unique<Attempt>(context_, *routes_.front().carrier, address_of(routes_.front().way),
                                         Striping{.strands = static_cast<uint8_t>(strands)},
                                         [this] { on_attempt_changed(); });
  }

  void on_attempt_changed() {
    switch (attempt_->state()) {
      case Handshake::State::proving:
        return;
      case Handshake::State::queued:
        handler_.on_dial_failed(
            explain(routes_.front().way,
                    {closed::kBusy, "the peer is busy with other senders; this one waits in line"}));
        return;
      case Handshake::State::ready:
        deliver();
        return;
      case Handshake::State::failed:
        drop_route(attempt_->error(), attempt_->is_final());
    }
  }

  Error explain(size_t way, const Error& cause) const {
    return {cause.code, fmt::format("cannot connect to {}: {}", to_string(address_of(way)), cause.message)};
  }

  void drop_route(const Error& cause, bool is_final) {
    const Route route = routes_.front();
    routes_.pop_front();
    if (is_final || route.carrier == carriers_.required.get()) {
      std::erase_if(routes_, [&](const Route& other) { return other.way == route.way; });
      ways_.note_unreachable(route.way, cause, context_.loop.now());
      failures_[route.way] = explain(route.way, cause);
      ways_changed_.start(Duration(0));
    } else {
      preferred_errors_[route.way] = cause.message;
    }
    if (routes_.empty()) {
      fail_round();
    } else {
      try_route();
    }
  }

  /// It needs a person only if every way does, and a receiver that is merely busy will do.
  void fail_round() {
    const auto rank = [](int code) {
      return code == closed::kBusy ? 0 : code == closed::kRefused || code == closed::kVersion ? 2 : 1;
    };
    Error all{failures_.begin()->second.code, ""};
    for (const auto& [way, failure] : failures_) {
      if (rank(failure.code) < rank(all.code)) all.code = failure.code;
      if (!all.message.empty()) all.message += all.message.ends_with('.') ? " Also, " : ". Also, ";
      all.message += failure.message;
    }
    attempt_.reset();
    context_.count(&Counters::dial_failures);
    pause_.start(backoff_.next());
    handler_.on_dial_failed(std::move(all));
  }

  void deliver() {
    const Route route = routes_.front();
    if (!context_.has_free_window()) {
      failures_ = {
          {route.way, explain(route.way, {ENOBUFS, "earlier links still hold the receive buffers"})}};
      fail_round();
      return;
    }
    const Striping granted = attempt_->handshake().peer_striping().value_or(Striping());
    ways_.begin_link(route.way, granted.strands, granted.link.listener);
    std::unique_ptr<Link> link =
        open_link(context_, attempt_->handshake(), granted.link, granted.strands, watch_for(route.way));
    attempt_.reset();
    fallback_reason_ = route.carrier == carriers_.required.get() ? preferred_errors_[route.way] : "";
    if (reconnecting_) context_.count(&Counters::reconnects);
    trying_ = false;
    linked_at_ = context_.loop.now();
    link_id_ = granted.link;
    link_strands_ = granted.strands;
    link_carrier_ = route.carrier;
    join_timer_.start(Duration(0));
    handler_.on_link(std::move(link));
  }

  StrandWatch watch_for(size_t way) {
    return {ways_.all()[way].sent_bytes, [this, way, alive = std::weak_ptr(alive_)](const Error& cause) {
              if (!alive.expired() && link_id_) ways_.note_broken(way, cause, context_.loop.now());
            }};
  }

  /// Null once the latest link takes no more strands.
  Bundle* bundle() const {
    const auto found = link_id_ ? context_.bundles.find(*link_id_) : context_.bundles.end();
    return found == context_.bundles.end() ? nullptr : found->second;
  }

  void add_strands() {
    ways_changed_.start(Duration(0));
    if (bundle() == nullptr) return;
    const Instant now = context_.loop.now();
    while (const std::optional<size_t> way = ways_.take_turn(now))
      start(joins_.insert(joins_.end(), {*way, *link_id_}), *link_carrier_, *link_id_);
    if (const std::optional<Instant> next = ways_.next_turn(now)) join_timer_.start(*next - now);
  }

  void start(std::list<Join>::iterator join, Carrier& carrier, LinkId link) {
    const Striping wish{.purpose = Striping::Purpose::join, .strands = link_strands_, .link = link};
    join->attempt = std::make_unique<Attempt>(context_, carrier, address_of(join->way), wish,
                                              [this, join] { on_join_changed(join); });
  }

  /// A join outlasts its link, since the listener would count one that breaks off as a peer without a key.
  void on_join_changed(std::list<Join>::iterator join) {
    const Attempt& attempt = *join->attempt;
    if (attempt.state() != Handshake::State::ready && attempt.state() != Handshake::State::failed) return;
    if (bundle() == nullptr || join->link != link_id_) {
      joins_.erase(join);
      return;
    }
    const bool is_ready = attempt.state() == Handshake::State::ready;
    const Result<> fits = is_ready ? bundle()->has_room_for(attempt.handshake()) : fail(attempt.error());
    Carrier* const other_carrier =
        link_carrier_ == carriers_.required.get() ? carriers_.preferred.get() : carriers_.required.get();
    if (fits && !join->failure) {
      bundle()->add(attempt.handshake(), watch_for(join->way));
      ways_.note_joined(join->way);
    } else if (!fits && fits.error().code == kOtherListener) {
      ways_.note_other_receiver(join->way);
    } else if (!is_ready && !attempt.is_final() && !join->failure && other_carrier != nullptr) {
      // A standby need not have the link's transport. No link has this id, so none is joined.
      join->failure = fits.error();
      start(join, *other_carrier, {join->link.listener, ~join->link.number});
      return;
    } else {
      ways_.note_not_joined(join->way, join->failure ? *join->failure : fits.error(), context_.loop.now());
    }
    joins_.erase(join);
    add_strands();
  }

  Context& context_;
  Carriers& carriers_;
  Handler& handler_;
  Ways ways_;

  bool trying_ = false;
  bool reconnecting_ = false;
  Backoff backoff_;
  Timer pause_;

  // Of this round.
  std::deque<Route> routes_;  ///< Left to try, the current one first.
  std::unique_ptr<Attempt> attempt_;
  std::vector<std::string> preferred_errors_;  ///< By way, as is the next.
  std::map<size_t, Error> failures_;

  // Of the latest link.
  Instant linked_at_;
  std::string fallback_reason_;
  std::optional<LinkId> link_id_;  ///< Until it is given up.
  uint8_t link_strands_ = 1;
  Carrier* link_carrier_ = nullptr;
  std::list<Join> joins_;
  Timer join_timer_;

  Timer ways_changed_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

std::unique_ptr<Dialer> create_dialer(Context& context, Carriers& carriers, std::vector<Address> addresses,
                                      Dialer::Handler& handler) {
  return std::make_unique<RetryingDialer>(context, carriers, std::move(addresses), handler);
}

}  // namespace penstock::link
