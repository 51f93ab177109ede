#include "send/visit.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "send/hello.h"

namespace penstock::send {

wire::Hello make_visitors_hello(const Options& options, Runtime& runtime) {
  return make_hello(options, {.id = runtime.random_bytes(wire::kSpoolIdBytes)}, {});
}

Visit::Visit(link::Endpoint& endpoint, std::vector<link::Address> addresses, wire::Hello hello,
             std::function<void()> changed, Manner manner)
    : endpoint_(endpoint),
      hello_(std::move(hello)),
      changed_(std::move(changed)),
      unsent_(link::Message{wire::encode(hello_)}),
      manner_(manner),
      dialer_(endpoint.dial(std::move(addresses), *this)) {
  dialer_->connect();
}

Visit::~Visit() {
  if (link_) link_->close();
}

void Visit::ask(wire::Request request) {
  request.id = 1;
  answer_.reset();
  unsent_ = link::Message{wire::encode(request)};
  on_credit();
}

void Visit::on_link(std::unique_ptr<link::Link> link) {
  link_ = std::move(link);
  waits_in_line_ = false;
  if (manner_ != Manner::striped) dialer_->cancel();
  link_->start(*this);
  on_credit();
}

void Visit::on_dial_failed(Error cause) {
  waits_in_line_ = cause.code == link::closed::kBusy;
  if (waits_in_line_) return;
  dialer_->cancel();
  on_closed(std::move(cause));
}

void Visit::on_credit() {
  if (!unsent_ || link_->credits() == 0) return;
  link::Message message = std::move(*unsent_);
  unsent_.reset();
  if (manner_ == Manner::trying_path && !welcome_) message.buffer = endpoint_.send_pool().try_acquire();
  if (message.buffer) {
    message.payload_bytes = link_->max_payload_bytes();
    std::ranges::fill(message.buffer.payload(), std::byte{0});
  }
  link_->send(std::move(message));
}

void Visit::on_message(link::Message message) {
  if (Result<> handled = handle(message); !handled) {
    was_refused_ = true;
    on_closed(std::move(handled.error()));
  }
  changed_();
}

Result<> Visit::handle(const link::Message& message) {
  for (const wire::Command& command : TRY(wire::decode(message.commands, message.payload_bytes))) {
    if (!welcome_) {
      welcome_ = TRY(read_welcome(command));
    } else if (const auto* const answer = std::get_if<wire::Answer>(&command)) {
      answer_ = *answer;
    } else if (const auto* const stall = std::get_if<wire::Stall>(&command)) {
      return fail(ETIMEDOUT, "it is stalled: {}", stall->cause);
    }
  }
  return {};
}

void Visit::on_closed(Error cause) {
  if (!failure_) failure_ = std::move(cause);
  changed_();
}

wire::Request make_witness_request(const wire::Hello& hello) {
  return {.action = wire::Action::witness, .fenced_writer = hello.writer_id};
}

Error other_storage(const std::string& address, const std::string& other) {
  return {EXDEV,
          fmt::format("{} leads to other storage than {}, and is not used. Remove it from `to`, or have "
                      "both export the same directory, in which they must be able to create files.",
                      address, other)};
}

}  // namespace penstock::send
