#include "receive/served_link.h"

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/result.h"
#include "link/link.h"
#include "receive/export.h"
#include "receive/export/export_options.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "receive/refusal.h"
#include "receive/status.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

using namespace std::chrono_literals;

/// For a peer to greet, and for one that is asked to yield and has nothing to wait for.
constexpr Duration kPatience = 5s;
/// For one that is asked to yield and keeps sending. It may finish a block, perhaps under a rate limit.
constexpr Duration kLongestYield = 60s;
/// A witness takes a window, and is looked for within a round trip.
constexpr Duration kLongestWitness = 20s;
/// A link that has had nothing to do for this long yields before its time slice is over.
constexpr Duration kIdle = 250ms;
/// Room for every outstanding request to be refused at length. Beyond it, the peer is not reading.
constexpr size_t kMaxUnsentMessages = 256;

}  // namespace

ServedLink::ServedLink(Services& services, const std::vector<ExportOptions>& exports,
                       std::unique_ptr<link::Link> link, std::function<void()> changed)
    : services_(services),
      exports_(exports),
      changed_(std::move(changed)),
      address_(link->peer_address()),
      wake_timer_(services.loop, [this] { advance(); }),
      deadline_(services.loop, [this] { on_deadline(); }),
      link_(std::move(link)) {
  deadline_.start(kPatience);
  link_->start(*this);
}

void ServedLink::on_message(link::Message message) {
  if (const Result<> handled = handle(std::move(message)); !handled) end(handled.error());
}

Result<> ServedLink::handle(link::Message message) {
  std::vector<wire::Command> commands = TRY(wire::decode(message.commands, message.payload_bytes));
  if (state_ == State::awaiting_hello) return take_hello(std::move(commands));
  if (!welcomed_) return fail(EPROTO, "the peer did not wait for its welcome");
  if (held_.size() + put_aside_.size() >= link::kMaxHeldMessages)
    return fail(EPROTO, "the peer has overrun its window");
  if (!export_is_checked_) {
    put_aside_.push_back(std::move(message));
    return {};
  }
  if (context_->unsent_messages() > kMaxUnsentMessages) return fail(EPROTO, "the peer takes no answers");
  context_->count_received(message.payload_bytes);
  wake();
  return router_->route(std::move(commands), hold(std::move(message)));
}

SharedPayload ServedLink::hold(link::Message message) {
  const auto held = held_.emplace(held_.end(), std::move(message), services_.lendable_buffers);
  services_.stats.update([](ReceiverStatus& status) { ++status.held_buffers; });
  return {&*held, [this, held](const Payload*) {
            held_.erase(held);
            services_.stats.update([](ReceiverStatus& status) { --status.held_buffers; });
          }};
}

Result<> ServedLink::take_hello(std::vector<wire::Command> commands) {
  auto* const hello = commands.size() == 1 ? std::get_if<wire::Hello>(commands.data()) : nullptr;
  if (hello == nullptr) return fail(EPROTO, "the peer did not begin with a greeting");
  deadline_.cancel();
  // The receiver that the sender has left may still be writing the temporaries of the old id.
  if (!hello->last_receiver.empty() && hello->last_receiver != services_.receiver_id)
    hello->writer_id = hello->writer_id_elsewhere;
  const Result<size_t> chosen = choose_export(exports_, *hello, link_->key_name());
  if (!chosen) {
    refuse(chosen.error());
    return {};
  }
  export_index_ = *chosen;
  hello_ = std::move(*hello);
  active_at_ = services_.loop.now();
  enter(State::waiting);
  return {};
}

void ServedLink::admit(Export& destination) {
  open_context(destination);
  enter(State::serving);
  context_->run(
      destination.writing(),
      [&destination, &binding = context_->binding()] { return destination.look(binding.subdirectory); },
      [this](const Result<ExportState>& state) { on_export_checked(state); });
}

void ServedLink::open_context(Export& destination) {
  if (context_) return;
  context_.emplace(services_, destination, *hello_, *link_, [this] { wake(); });
  router_.emplace(*context_);
}

void ServedLink::on_export_checked(const Result<ExportState>& state) {
  if (state_ != State::serving) return;
  // One that has had an early welcome hears the refusal, or the true storage id, when it greets again.
  if (welcomed_ && (!state || (hello_->has_standby && state->storage_id != early_storage_id_))) {
    dismiss();
    return;
  }
  if (!state) {
    refuse(state.error());
    return;
  }
  if (hello_->probe) {
    answer_probe(*state);
    return;
  }
  log::debug("serving {} at {}", context_->binding().node, address_);
  export_is_checked_ = true;
  context_->keep_to(*state);
  turn_began_at_ = services_.loop.now();
  if (!std::exchange(welcomed_, true)) context_->reply(make_welcome(*state));
  for (link::Message& message : std::exchange(put_aside_, {})) {
    if (link_) on_message(std::move(message));
  }
}

void ServedLink::answer_probe(const ExportState& state) {
  if (hello_->witness_unless.value_or(state.storage_id) == state.storage_id) {
    say_last(make_welcome(state));
    return;
  }
  Export& destination = context_->destination();
  context_->run(
      destination.writing(),
      [&destination, &binding = context_->binding()] { return destination.witness(binding); },
      [this, state](Result<Guard> witness) {
        if (!link_) {
          context_->dispose_of(std::move(witness));
        } else if (!witness) {
          refuse(witness.error());
        } else {
          witness_.emplace(std::move(*witness));
          context_->reply(make_welcome(state));
          deadline_.start(kLongestWitness);
        }
      });
}

wire::Welcome ServedLink::make_welcome(const ExportState& state) const {
  return {.free_bytes = state.free_bytes,
          .capabilities = context_->binding().capabilities,
          .receiver_id = services_.receiver_id,
          .time_ns = services_.loop.runtime().wall_ns(),
          .allow_delete = context_->binding().options.allow_delete,
          .storage_id = state.storage_id,
          .allow_browse = context_->binding().options.allow_browse,
          .file_system = state.file_system};
}

void ServedLink::mention_stall(Export& destination) {
  const std::string& cause = destination.stall();
  if (!link_ || knows_of_stall_ == !cause.empty()) return;
  if (hello_->probe) {
    refuse({ETIMEDOUT, cause});
    return;
  }
  if (!hello_->capabilities.has(Capability::stall_notices)) return;
  open_context(destination);
  if (!std::exchange(welcomed_, true)) {
    wire::Welcome welcome = make_welcome(destination.last_look().value_or(ExportState()));
    welcome.early = true;
    if (!hello_->subdirectory.empty()) welcome.storage_id.clear();  // That may lie in another mount.
    early_storage_id_ = welcome.storage_id;
    context_->reply(welcome);
  }
  knows_of_stall_ = !cause.empty();
  context_->reply(wire::Stall{cause});
}

bool ServedLink::is_held_up_by(const Export& destination) const {
  if (!link_ || destination.stall().empty()) return false;
  const bool waits_for_disk = state_ == State::waiting || !context_->is_quiet();
  return waits_for_disk && services_.loop.now() - active_at_ >= kIdle;
}

void ServedLink::dismiss() {
  link_->close();
  end({link::closed::kByPeer, "closed"});
}

void ServedLink::refuse(const Error& cause) {
  // A sender that is refused keeps trying, so only news is logged.
  bool is_news = false;
  services_.stats.update([&](ReceiverStatus& status) {
    ++status.refusals;
    is_news = std::exchange(status.last_refusal, cause.message) != cause.message;
  });
  if (is_news) log::warning("refused the sender at {}: {}", address_, cause.message);
  say_last(wire::Answer{0, wire::AnswerKind::refused, cause});
}

void ServedLink::say_last(const wire::Command& command) {
  if (link_->credits() > 0) link_->send({wire::encode(command)});
  dismiss();
}

void ServedLink::end(const Error& cause) {
  if (!link_) return;
  const bool orderly = cause.code == link::closed::kByPeer;
  if (!orderly) log::warning("the link from {} has ended: {}", address_, cause.message);
  deadline_.cancel();
  if (context_) context_->detach();
  if (router_) router_->abandon(orderly || yielding_);
  if (witness_) context_->dispose_of(std::move(*witness_));
  witness_.reset();
  link_.reset();
  put_aside_.clear();
  for (Payload& payload : held_) payload.leave_window();
  enter(State::draining);
  wake();
}

bool ServedLink::should_yield(Duration time_slice) const {
  if (state_ != State::serving || !export_is_checked_ || yielding_) return false;
  const Instant now = services_.loop.now();
  return now - turn_began_at_ >= time_slice || (context_->is_quiet() && now - active_at_ >= kIdle);
}

void ServedLink::mention_line() {
  if (state_ != State::serving || !welcomed_ || std::exchange(knows_of_line_, true)) return;
  context_->reply(wire::Yield{.when_idle = true});
}

void ServedLink::ask_to_yield() {
  yielding_ = true;
  turn_began_at_ = services_.loop.now();
  context_->reply(wire::Yield{});
  router_->stop_fetches();
  deadline_.start(kPatience);
}

void ServedLink::on_deadline() {
  if (state_ == State::awaiting_hello) {
    end({ETIMEDOUT, "the peer did not greet"});
    return;
  }
  if (witness_) {
    dismiss();
    return;
  }
  // It may be waiting for a long sync or a long read, and those are never cut short.
  const Instant now = services_.loop.now();
  const bool waits = held_.empty() && !context_->is_quiet();
  if (waits) turn_began_at_ = now;
  if (waits || (now - active_at_ < kPatience && now - turn_began_at_ < kLongestYield)) {
    deadline_.start(kPatience);
    return;
  }
  end({ETIMEDOUT, "the peer did not yield its window"});
}

void ServedLink::on_buffer() {
  if (router_ && router_->has_fetches()) wake();
}

void ServedLink::wake() {
  active_at_ = services_.loop.now();
  if (!wake_timer_.running()) wake_timer_.start(0s);
}

void ServedLink::advance() {
  if (router_) router_->advance();
  if (link_ && context_) context_->flush();
  if (link_ && context_ && context_->should_leave_to_standby()) dismiss();
  if (state_ == State::draining && (!router_ || router_->is_over())) enter(State::over);
}

void ServedLink::enter(State state) {
  state_ = state;
  changed_();
}

}  // namespace penstock::receive
