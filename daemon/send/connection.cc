#include "send/connection.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <string_view>
#include <utility>
#include <variant>

#include "base/capabilities.h"
#include "base/log.h"
#include "send/hello.h"

namespace penstock::send {
namespace {

using spool::PeerState;

/// A welcome waits for the disk, so it has no deadline; but after this long the wait shows in the status.
constexpr Duration kWelcomePatience = std::chrono::seconds(10);

bool needs_a_person(const Error& cause) {
  return cause.code == link::closed::kRefused || cause.code == link::closed::kVersion;
}

}  // namespace

Connection::Connection(EventLoop& loop, link::Endpoint& endpoint, std::unique_ptr<disk::Engine> engine,
                       Options options, spool::Outbox& outbox)
    : loop_(loop),
      endpoint_(endpoint),
      options_(std::move(options)),
      outbox_(outbox),
      status_{.disk = engine->info(),
              .workers = endpoint.settings().workers,
              .numa_nodes = endpoint.settings().numa_nodes},
      retries_(outbox.retries()),
      timeout_(loop, [this] { on_timeout(); }),
      fallback_timer_(loop, [this] { leave_fallback(); }),
      look_again_(loop, [this] { dial_if_idle(); }),
      dialer_(endpoint.dial(options_.peers, *this)),
      scheduler_(
          loop, endpoint.send_pool(), std::move(engine), outbox, [this] { on_moved(); },
          endpoint.settings().workers),
      standbys_(loop, endpoint, options_, outbox,
                {.ask = std::bind_front(&Scheduler::ask, &scheduler_),
                 .take_over = [this](const std::string& standby) { fail_over(standby); },
                 .changed = [this] { publish_addresses(); }}) {
  publish_addresses();
  status_.rate_limit_bytes_per_second = options_.rate_limit_bytes_per_second;
  scheduler_.set_rate_limit(options_.rate_limit_bytes_per_second);
  state_ = State::dialing;
  post([this] { dialer_->connect(); });
  outbox_.set_listener([this] {
    if (!refresh_posted_.exchange(true)) post([this] { refresh(); });
  });
}

Connection::~Connection() {
  outbox_.set_listener({});
  outbox_.set_peer_state(PeerState::absent, "");
  if (link_) link_->close();
}

bool Connection::stop() {
  outbox_.set_peer_state(PeerState::absent, "");  // Or the operations would be handed out again.
  return scheduler_.stop();
}

SenderStatus Connection::status() const {
  Lock lock(mutex_);
  SenderStatus status = status_;
  lock.unlock();
  status.peer_failing = !status.problem.empty();
  if (const std::string silence = scheduler_.source_problem(); !silence.empty()) {
    status.problem = status.problem.empty() ? silence : status.problem + " Also, " + silence;
  }
  status.sent_bytes = scheduler_.totals().sent_bytes;
  status.fetched_bytes = scheduler_.totals().fetched_bytes;
  status.mismatches = scheduler_.totals().mismatches;
  status.link = endpoint_.counters();
  status.buffers = endpoint_.send_pool().count();
  status.free_buffers = endpoint_.send_pool().available();
  return status;
}

void Connection::set_rate_limit(uint64_t bytes_per_second) {
  const Lock lock(mutex_);
  status_.rate_limit_bytes_per_second = bytes_per_second;
  post([this, bytes_per_second] { scheduler_.set_rate_limit(bytes_per_second); });
}

void Connection::set_keys(std::vector<link::Key> keys) {
  post([this, keys = std::move(keys)]() mutable {
    endpoint_.set_keys(std::move(keys));
    dialer_->try_now();
  });
}

void Connection::disconnect(Task on_done) {
  post([this, on_done = std::move(on_done)] {
    dialer_->cancel();
    timeout_.cancel();
    report(PeerState::absent, "");
    scheduler_.interrupt();
    if (link_) link_->close();
    drop_link();
    state_ = State::disconnected;
    on_done();
  });
}

void Connection::connect_to(Options target) {
  post([this, target = std::move(target)] {
    options_.peers = target.peers;
    options_.export_name = target.export_name;
    options_.subdirectory = target.subdirectory;
    refusing_.clear();
    has_broken_ = false;
    fallbacks_ = 0;
    {
      const Lock lock(mutex_);
      status_.transport.reset();
      status_.fallback_reason.clear();
      status_.missing_protections.clear();
    }
    state_ = State::dialing;
    dialer_ = endpoint_.dial(options_.peers, *this);
    dialer_->connect();
  });
}

void Connection::post(Task task) {
  loop_.post([alive = std::weak_ptr(alive_), task = std::move(task)] {
    if (!alive.expired()) task();
  });
}

void Connection::refresh() {
  refresh_posted_ = false;
  const uint64_t retries = outbox_.retries();
  const bool retry = std::exchange(retries_, retries) != retries;
  if (retry) dialer_->try_now();
  if (retry && state_ == State::connected) outbox_.set_peer_state(PeerState::connected, "");
  if (state_ == State::idle && (retry || has_work())) dial_if_idle();
  scheduler_.refresh();
}

void Connection::dial_if_idle() {
  if (state_ != State::idle) return;
  state_ = State::dialing;
  dialer_->connect();
}

void Connection::on_link(std::unique_ptr<link::Link> link) {
  link_ = std::move(link);
  peer_ = link::to_string(dialer_->lead());
  state_ = State::awaiting_welcome;
  hello_sent_ = false;
  timeout_.start(kWelcomePatience);
  link_->start(*this);
  on_credit();
}

void Connection::on_credit() {
  if (!hello_sent_ && link_->credits() > 0) {
    hello_sent_ = true;
    link_->send({wire::encode(make_hello(options_, outbox_.writer(peer_), outbox_.spool_id()))});
  }
  scheduler_.wake();
}

void Connection::on_dial_failed(Error cause) {
  // A place in line is no fault, and the transfers that have yielded keep their progress.
  if (cause.code == link::closed::kBusy) {
    report(PeerState::absent, "");
    return;
  }
  report(needs_a_person(cause) ? PeerState::refusing : PeerState::absent, cause.message);
  scheduler_.interrupt();
}

void Connection::on_ways_changed() {
  standbys_.note_ways(dialer_->ways());
  publish_addresses();
}

void Connection::publish_addresses() {
  std::vector<AddressStatus> addresses;
  for (const link::Way& way : dialer_->ways()) addresses.push_back(standbys_.status_of(way));
  const Lock lock(mutex_);
  // Without a link, `problem` tells of them all.
  for (size_t index = 0; link_ && index < std::min(addresses.size(), status_.addresses.size()); ++index) {
    const link::Way& way = addresses[index].way;
    const bool had_failed = !status_.addresses[index].way.problem.empty();
    if (way.state == link::Way::State::paused && !had_failed)
      log::warning("{} is paused: {}", link::to_string(way.address), way.problem);
    if (way.problem.empty() && had_failed && addresses.size() > 1)
      log::info("{} answers again", link::to_string(way.address));
  }
  status_.addresses = std::move(addresses);
}

void Connection::on_message(link::Message message) {
  Result<std::vector<wire::Command>> commands = wire::decode(message.commands, message.payload_bytes);
  if (!commands) {
    on_closed(std::move(commands.error()));
    return;
  }
  if (state_ == State::awaiting_welcome && !commands->empty()) {
    on_welcome(read_welcome(commands->front()));
    commands->erase(commands->begin());
  }
  if (state_ != State::connected) return;
  std::erase_if(*commands, [this](const wire::Command& command) {
    const auto* const stall = std::get_if<wire::Stall>(&command);
    if (stall != nullptr) on_stall(*stall);
    return stall != nullptr;
  });
  if (Result<> handled = scheduler_.handle(*commands, std::move(message)); !handled) {
    on_closed(std::move(handled.error()));
  }
}

void Connection::on_welcome(const Result<wire::Welcome>& welcome) {
  if (!welcome) {
    on_refusal(
        {welcome.error().code, fmt::format("{} refuses this sender: {}", peer_, welcome.error().message)});
    return;
  }
  if (const Result<> admitted = standbys_.admit(peer_, *welcome); !admitted) {
    on_refusal(admitted.error());
    return;
  }
  standbys_.set_held_up(false);
  refusing_.clear();
  const bool is_other_receiver = !receiver_id_.empty() && receiver_id_ != welcome->receiver_id;
  meet(*welcome);
  state_ = State::connected;
  timeout_.cancel();
  {
    const Lock lock(mutex_);
    if (status_.transport != link_->transport() || is_other_receiver) {
      log::info("connected to {} over {}", peer_, link::to_string(link_->transport()));
    }
    status_.transport = link_->transport();
    status_.fallback_reason = dialer_->fallback_reason();
    if (std::exchange(has_broken_, false)) ++status_.reconnects;
  }
  report(PeerState::connected, "");
  scheduler_.use(*link_);
  if (dialer_->fallback_reason().empty()) {
    fallbacks_ = 0;
    fallback_timer_.cancel();
  } else {
    fallback_timer_.start(fallback_lifetime());
  }
}

/// What is queued counts as blocked only if there is nowhere else to go.
void Connection::on_refusal(const Error& cause) {
  refusing_.insert(peer_);
  for (const link::Way& way : dialer_->ways()) {
    if (way.state == link::Way::State::in_use) refusing_.insert(link::to_string(way.address));
  }
  link_->close();
  lose_link(cause, refusing_.size() == options_.peers.size());
}

void Connection::meet(const wire::Welcome& welcome) {
  // Transfers that have yielded know the temporaries of the last receiver only.
  if (std::exchange(receiver_id_, welcome.receiver_id) != welcome.receiver_id) scheduler_.interrupt();
  const Capabilities shared = welcome.capabilities.shared_with(Capabilities::own());
  {
    const Lock lock(mutex_);
    status_.missing_protections = shared.missing_protections();
  }
  outbox_.meet({.id = welcome.receiver_id,
                .address = peer_,
                .capabilities = shared,
                .clock_ahead_ns = welcome.time_ns <= 0 ? 0 : welcome.time_ns - loop_.runtime().wall_ns(),
                .allow_delete = welcome.allow_delete,
                .has_earlier_work = welcome.early,
                .allow_browse = welcome.allow_browse});
}

void Connection::on_stall(const wire::Stall& stall) {
  standbys_.set_held_up(!stall.cause.empty());
  const Lock lock(mutex_);
  status_.problem = stall.cause.empty() ? "" : fmt::format("{} is stalled: {}", peer_, stall.cause);
}

Duration Connection::fallback_lifetime() const {
  return std::min(options_.idle_timeout, Options().idle_timeout) * (2 << std::min(fallbacks_, 4));
}

/// A busy link would otherwise stay on TCP for good after a passing outage of RDMA.
void Connection::leave_fallback() {
  if (state_ != State::connected) return;
  if (scheduler_.offer_to_yield()) ++fallbacks_;
  fallback_timer_.start(fallback_lifetime());
}

void Connection::fail_over(const std::string& standby) {
  has_broken_ |= state_ == State::connected;
  lose_link(
      {ETIMEDOUT, fmt::format("the export at {} does not answer, and the one at {} does. Changing over.",
                              peer_, standby)},
      false);
}

void Connection::on_closed(Error cause) {
  has_broken_ |= state_ == State::connected;
  const std::string_view stop = cause.message.ends_with('.') ? "" : ".";
  cause.message = fmt::format("the link to {} has ended: {}{} Connecting again.", peer_, cause.message, stop);
  lose_link(cause, needs_a_person(cause) && options_.peers.size() == 1);
}

void Connection::lose_link(const Error& cause, bool refused) {
  timeout_.cancel();
  // First, so that the interrupted operations are not handed out again at once.
  report(refused ? PeerState::refusing : PeerState::absent, cause.message);
  scheduler_.interrupt();
  drop_link();
  state_ = State::dialing;
  dialer_->reconnect(cause);
}

void Connection::drop_link() {
  standbys_.end_link();
  link_.reset();
}

void Connection::on_moved() {
  if (scheduler_.is_ready_to_yield() || (scheduler_.is_in_the_way() && !has_work())) {
    hang_up();
  } else if (scheduler_.has_operations()) {
    timeout_.cancel();
  } else if (!timeout_.running()) {
    timeout_.start(options_.idle_timeout);
  }
}

void Connection::on_timeout() {
  if (state_ == State::awaiting_welcome) {
    report(PeerState::absent,
           fmt::format("{} is slow to admit this sender. Check the export's file system there.", peer_));
    standbys_.set_held_up(true);
  } else if (has_work()) {
    timeout_.start(options_.idle_timeout);
  } else {
    hang_up();
  }
}

void Connection::hang_up() {
  timeout_.cancel();
  report(PeerState::absent, "");
  scheduler_.suspend();
  link_->close();
  drop_link();
  dialer_->cancel();
  state_ = State::idle;
  // Only with a link does it show that a standby has come up, and that it has the same storage.
  const auto is_failing = [this](const link::Way& way) { return standbys_.status_of(way).is_failing(); };
  if (std::ranges::any_of(dialer_->ways(), is_failing)) look_again_.start(time_between_looks(options_));
  refresh();
}

void Connection::report(PeerState state, const std::string& problem) {
  {
    const Lock lock(mutex_);
    if (!problem.empty() && problem != status_.problem) log::warning("{}", problem);
    if (!problem.empty()) status_.transport.reset();
    status_.problem = problem;
    status_.connected = state == PeerState::connected;
  }
  outbox_.set_peer_state(state, problem);
}

}  // namespace penstock::send
