#include "send/hello.h"

#include <unistd.h>

#include <array>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/text.h"
#include "link/endpoint.h"
#include "link/link.h"
#include "link/settings.h"

namespace penstock::send {
namespace {

/// One hello, on a loop of its own.
class PeerCheck final : private link::Dialer::Handler, private link::Link::Handler {
 public:
  PeerCheck(link::Endpoint& endpoint, const Options& options)
      : hello_(make_hello(options, {.id = random_bytes(wire::kSpoolIdBytes)}, {})),
        dialer_(endpoint.dial(options.peer, *this)) {
    hello_->probe = true;
    dialer_->connect();
  }

  std::optional<Result<PeerReport>> result;
  bool was_busy = false;

 private:
  void on_link(std::unique_ptr<link::Link> link) override {
    link_ = std::move(link);
    link_->start(*this);
    on_credit();
  }

  void on_dial_failed(Error cause) override {
    was_busy = cause.code == link::closed::kBusy;
    if (!was_busy) conclude(fail(std::move(cause)));
  }

  void on_credit() override {
    if (hello_ && link_->credits() > 0) link_->send({wire::encode(*std::exchange(hello_, std::nullopt))});
  }

  void on_message(link::Message message) override {
    conclude([&]() -> Result<PeerReport> {
      const std::vector<wire::Command> commands = TRY(wire::decode(message.commands, message.payload_bytes));
      const wire::Welcome welcome = TRY(read_welcome(commands.empty() ? wire::Yield{} : commands.front()));
      return PeerReport{link_->transport(), dialer_->fallback_reason(), welcome.free_bytes,
                        welcome.capabilities.missing_protections()};
    }());
  }

  void on_closed(Error cause) override { conclude(fail(std::move(cause))); }

  void conclude(Result<PeerReport> outcome) {
    if (!result) result = std::move(outcome);
  }

  std::optional<wire::Hello> hello_;
  std::unique_ptr<link::Dialer> dialer_;
  std::unique_ptr<link::Link> link_;
};

}  // namespace

wire::Hello make_hello(const Options& options, spool::Writer writer, std::string spool_id) {
  std::array<char, 256> node{};
  ::gethostname(node.data(), node.size() - 1);
  return {.writer_id = std::move(writer.id),
          .export_name = options.export_name,
          .subdirectory = options.subdirectory,
          .node = node.data(),
          .capabilities = Capabilities::own(),
          .spool_id = std::move(spool_id),
          .last_receiver = std::move(writer.last_receiver),
          .writer_id_elsewhere = std::move(writer.id_elsewhere)};
}

Result<wire::Welcome> read_welcome(const wire::Command& command) {
  if (const auto* answer = std::get_if<wire::Answer>(&command);
      answer && answer->kind == wire::AnswerKind::refused) {
    return fail(answer->error);
  }
  const auto* welcome = std::get_if<wire::Welcome>(&command);
  if (welcome == nullptr) return fail(EPROTO, "the receiver did not answer the hello. Upgrade both nodes.");
  if (welcome->version != wire::kVersion) {
    return fail(link::closed::kVersion,
                "the receiver speaks protocol version {} and the sender {}. Upgrade the older one.",
                welcome->version, wire::kVersion);
  }
  return *welcome;
}

Result<PeerReport> check_peer(const Options& options, Duration timeout) {
  link::Settings settings = options.link;
  settings.window = 2;  // It needs little memory, and a daemon beside it may have locked the rest.
  const std::unique_ptr<EventLoop> loop = TRY(EventLoop::create());
  const auto endpoint = TRY(link::create_endpoint(*loop, settings, link::Role::sending, options.keys));
  PeerCheck check(*endpoint, options);
  const Instant deadline = loop->now() + timeout;
  while (!check.result && loop->now() < deadline) loop->run_once(deadline - loop->now());
  if (check.result) return std::move(*check.result);
  const std::string peer = link::to_string(options.peer);
  if (check.was_busy) {
    return fail(link::closed::kBusy,
                "{} took the key, but had no window free within {}. Raise `links` there.", peer,
                format_duration(timeout));
  }
  return fail(ETIMEDOUT, "{} did not answer within {}. Check the network and the export's file system.", peer,
              format_duration(timeout));
}

}  // namespace penstock::send
