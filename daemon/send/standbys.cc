#include "send/standbys.h"

#include <utility>

#include "base/capabilities.h"
#include "base/log.h"
#include "base/text.h"

namespace penstock::send {

Standbys::Standbys(EventLoop& loop, link::Endpoint& endpoint, const Options& options, spool::Outbox& outbox,
                   Hooks hooks)
    : loop_(loop),
      endpoint_(endpoint),
      options_(options),
      outbox_(outbox),
      hooks_(std::move(hooks)),
      known_(outbox.known_storage(), outbox.last_peer().address),
      expiry_(loop, [this] { expire_verdicts(); }),
      advance_(loop, [this] { advance(); }),
      pause_(loop, [this] { advance(); }) {}

KnownStorage::Claim Standbys::claim_of(const std::string& address, const wire::Welcome& welcome) const {
  return {address, to_hex(welcome.storage_id),
          !welcome.receiver_id.empty() && welcome.receiver_id == outbox_.last_peer().id};
}

bool Standbys::admits(const KnownStorage::Claim& claim) const {
  return known_.admits(claim, options_.peers.size() == 1);
}

Result<> Standbys::admit(const std::string& address, const wire::Welcome& welcome) {
  const KnownStorage::Claim claim = claim_of(address, welcome);
  if (!admits(claim)) {
    if (refusal_of(address).empty()) {
      record(
          address,
          {fmt::format("{0} is not known to lead to the storage to which files have gone, and is not used. "
                       "That is checked while it is up beside a receiver that does. If it is the right "
                       "storage, make {0} the only address in `to` for now.",
                       address)});
    }
    return fail(EXDEV, "{}", refusal_of(address));
  }
  if (known_.use(claim)) verdicts_.clear();
  outbox_.set_known_storage(known_.encode());
  record(address, {});
  hooks_.changed();
  address_in_use_ = address;
  welcome_ = welcome;
  advance_.start(Duration(0));
  return {};
}

void Standbys::note_ways(const std::vector<link::Way>& ways) {
  standbys_.clear();
  for (const link::Way& way : ways) {
    if (way.state == link::Way::State::other_receiver) standbys_.push_back(way.address);
    // It may come back as another.
    if (way.state == link::Way::State::paused) verdicts_[link::to_string(way.address)].is_fresh = false;
    if (way.state == link::Way::State::in_use && welcome_) record(link::to_string(way.address), {});
  }
  advance_.start(Duration(0));
}

void Standbys::set_held_up(bool is_held_up) {
  if (std::exchange(is_held_up_, is_held_up) == is_held_up) return;
  visit_.reset();
  pause_.cancel();
  advance_.start(Duration(0));
}

void Standbys::end_link() {
  welcome_.reset();
  is_held_up_ = false;
  standbys_.clear();
  visit_.reset();
  pause_.cancel();
  for (auto& [address, verdict] : verdicts_) verdict.is_fresh &= verdict.refusal.empty();
}

Standbys::Verdict Standbys::verdict_on(const std::string& address) const {
  const auto found = verdicts_.find(address);
  return found == verdicts_.end() ? Verdict() : found->second;
}

AddressStatus Standbys::status_of(link::Way way) const {
  Verdict verdict = verdict_on(link::to_string(way.address));
  if (way.state == link::Way::State::other_receiver && !verdict.outage.empty()) {
    way.state = link::Way::State::paused;
    way.problem = std::move(verdict.outage);
  }
  return {std::move(way), std::move(verdict.refusal)};
}

void Standbys::advance() {
  if (!visit_) {
    if (!pause_.running() && (welcome_ || is_held_up_)) start_visit();
  } else if (has_asked_) {
    return;
  } else if (visit_->welcome()) {
    judge(*visit_->welcome());
  } else if (const std::optional<Error>& failure = visit_->failure()) {
    on_visit_failed(*failure);
  }
}

void Standbys::on_visit_failed(const Error& cause) {
  if (!visit_->was_refused()) {
    end_visit({.outage = cause.message});
  } else if (is_held_up_ || cause.code == ENOBUFS) {
    // While the export stalls for all of them, or an earlier link lingers, nothing is wrong with this one.
    end_visit({refusal_of(visited_)});
  } else {
    end_visit({fmt::format("{} cannot take over: {}", visited_, cause.message)});
  }
}

void Standbys::start_visit() {
  for (size_t left = standbys_.size(); left > 0; --left) {
    const link::Address& address = standbys_[next_standby_++ % standbys_.size()];
    visited_ = link::to_string(address);
    const Verdict verdict = verdict_on(visited_);
    if (!is_held_up_ && verdict.is_fresh) continue;
    wire::Hello hello = make_visitors_hello(options_, loop_.runtime());
    hello.probe = true;
    if (!is_held_up_)
      hello.witness_unless = verdict.proven_id.empty() ? welcome_->storage_id : verdict.proven_id;
    has_asked_ = false;
    visit_ = std::make_shared<Visit>(endpoint_, std::vector{address}, std::move(hello),
                                     [this] { advance_.start(Duration(0)); });
    return;
  }
}

void Standbys::judge(const wire::Welcome& welcome) {
  const KnownStorage::Claim claim = claim_of(visited_, welcome);
  const std::string& id = welcome.storage_id;
  if (is_held_up_) {
    end_visit({refusal_of(visited_)});
    if (admits(claim)) hooks_.take_over(claim.address);
  } else if (!id.empty() && (id == welcome_->storage_id || id == verdict_on(visited_).proven_id)) {
    on_witness_sought(claim, {.kind = wire::AnswerKind::done});
  } else if (!welcome.capabilities.shared_with(welcome_->capabilities).has(Capability::storage_check)) {
    end_visit({fmt::format("{} is not used: it and {} cannot tell whether they lead to the same storage. "
                           "Upgrade both.",
                           visited_, address_in_use_),
               true});
  } else {
    has_asked_ = true;
    hooks_.ask(make_witness_request(visit_->hello()),
               [this, claim, visit = std::weak_ptr(visit_)](const wire::Answer& answer) {
                 if (!visit.expired()) on_witness_sought(claim, answer);
               });
  }
}

void Standbys::on_witness_sought(const KnownStorage::Claim& claim, const wire::Answer& answer) {
  if (answer.kind == wire::AnswerKind::done) {
    known_.add(claim);
    end_visit({.is_fresh = true, .proven_id = visit_->welcome()->storage_id});
  } else if (answer.error.code == EXDEV && !visit_->failure()) {  // The witness goes with the visit.
    known_.remove(claim);
    end_visit({other_storage(visited_, address_in_use_).message, true});
  } else {
    end_visit({refusal_of(visited_)});
  }
  outbox_.set_known_storage(known_.encode());
}

void Standbys::end_visit(const Verdict& verdict) {
  visit_.reset();
  pause_.start(verdict.is_fresh ? Duration(0) : options_.link.timeouts.longest_backoff);
  if (!expiry_.running()) expiry_.start(time_between_looks(options_));
  record(visited_, verdict);
}

void Standbys::record(const std::string& address, const Verdict& verdict) {
  const Verdict old = std::exchange(verdicts_[address], verdict);
  if (verdict.refusal != old.refusal && !verdict.refusal.empty()) log::warning("{}", verdict.refusal);
  if (verdict.refusal != old.refusal || verdict.outage != old.outage) hooks_.changed();
}

void Standbys::expire_verdicts() {
  for (auto& [address, verdict] : verdicts_) verdict.is_fresh = false;
  advance();
}

}  // namespace penstock::send
