#include "send/peer_check.h"

#include <functional>
#include <memory>
#include <utility>

#include "base/capabilities.h"
#include "base/event_loop.h"
#include "link/endpoint.h"
#include "send/visit.h"

namespace penstock::send {
namespace {

/// A loop and an endpoint for up to two visits.
class Visitor {
 public:
  static Result<Visitor> create(const Options& options, Duration timeout) {
    link::Settings settings = options.link;
    // It needs little memory, and a daemon beside it may have locked the rest.
    settings.window = 2;
    settings.workers = settings.strands = 1;
    Visitor visitor{.timeout = timeout, .loop = TRY(EventLoop::create())};
    visitor.endpoint = TRY(link::create_endpoint(*visitor.loop, settings, link::Role::sending, options.keys));
    return visitor;
  }

  Result<std::unique_ptr<Visit>> greet(const link::Address& address, wire::Hello hello) const {
    auto visit = std::make_unique<Visit>(
        *endpoint, std::vector{address}, std::move(hello), [] {}, Visit::Manner::trying_path);
    TRY(await(*visit, [&] { return visit->welcome().has_value(); }));
    return visit;
  }

  Result<> await(const Visit& visit, const std::function<bool()>& is_done) const {
    const Instant deadline = loop->now() + timeout;
    while (!is_done() && !visit.failure() && loop->now() < deadline) loop->run_once(deadline - loop->now());
    if (is_done()) return {};
    if (visit.failure()) return fail(*visit.failure());
    const std::string peer = link::to_string(visit.dialer().lead());
    if (visit.waits_in_line()) {
      return fail(link::closed::kBusy,
                  "{} took the key, but had no window free within {}. Raise `max_links` there.", peer,
                  format_duration(timeout));
    }
    return fail(ETIMEDOUT, "{} did not answer within {}. Check the network and the export's file system.",
                peer, format_duration(timeout));
  }

  Duration timeout;
  std::unique_ptr<EventLoop> loop;
  std::unique_ptr<link::Endpoint> endpoint;
};

}  // namespace

Result<PeerReport> check_peer(const Options& options, const link::Address& address, Duration timeout) {
  const Visitor visitor = TRY(Visitor::create(options, timeout));
  wire::Hello hello = make_visitors_hello(options, visitor.loop->runtime());
  hello.probe = true;
  const std::unique_ptr<Visit> visit = TRY(visitor.greet(address, std::move(hello)));
  const wire::Welcome& welcome = *visit->welcome();
  return PeerReport{visit->link().transport(),
                    visit->dialer().fallback_reason(),
                    visit->link().max_payload_bytes(),
                    welcome.free_bytes,
                    welcome.capabilities.missing_protections(),
                    welcome.receiver_id,
                    welcome.allow_browse,
                    welcome.file_system};
}

Result<> check_same_storage(const Options& options, const link::Address& first, const link::Address& other) {
  const Visitor visitor = TRY(Visitor::create(options, kPeerCheckTimeout));
  const std::unique_ptr<Visit> seeker =
      TRY(visitor.greet(first, make_visitors_hello(options, visitor.loop->runtime())));
  wire::Hello hello = make_visitors_hello(options, visitor.loop->runtime());
  hello.probe = true;
  hello.witness_unless = seeker->welcome()->storage_id;
  const std::unique_ptr<Visit> keeper = TRY(visitor.greet(other, std::move(hello)));
  if (!keeper->welcome()
           ->capabilities.shared_with(seeker->welcome()->capabilities)
           .has(Capability::storage_check)) {
    return fail(ENOTSUP, "{} and {} cannot tell whether they lead to the same storage. Upgrade both.",
                link::to_string(other), link::to_string(first));
  }
  const std::string& storage_id = keeper->welcome()->storage_id;
  if (!storage_id.empty() && storage_id == seeker->welcome()->storage_id) return {};
  seeker->ask(make_witness_request(keeper->hello()));
  TRY(visitor.await(*seeker, [&] { return seeker->answer().has_value(); }));
  const wire::Answer& answer = *seeker->answer();
  if (answer.kind == wire::AnswerKind::done) return {};
  return fail(answer.error.code == EXDEV ? other_storage(link::to_string(other), link::to_string(first))
                                         : answer.error);
}

}  // namespace penstock::send
