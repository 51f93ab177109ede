// What `put --update` and `put --watch` ask: which of these names does the destination have already?

#include <deque>

#include "control/exchange.h"

namespace penstock::control {
namespace {

Result<std::unique_ptr<spool::Comparison>> begin_comparing(Exchange& exchange, ServedMount& mount,
                                                           const protocol::Request& request) {
  std::vector<Stamp> stamps;
  stamps.reserve(request.stamps_size());
  size_t bytes = 0;
  for (const protocol::Stamp& stamp : request.stamps()) {
    Place place = TRY(exchange.locate(stamp.path()));
    if (place.mount != &mount) return fail(EXDEV, "one comparison cannot be of two mounts");
    stamps.push_back(
        {std::move(place.path), stamp.mode(), stamp.size_bytes(), stamp.mtime_ns(), stamp.target()});
    bytes += stamps.back().bytes();
  }
  if (request.command() != protocol::Request::COMPARE || stamps.size() > Stamp::kMost ||
      bytes > Stamp::kMostBytes)
    return fail(EBADMSG, "a comparison has too many names, or another command in it");
  return mount.admin().compare(exchange.caller(), std::move(stamps));
}

}  // namespace

// It ends with an error even when all is well: the client hangs up once it has every answer.
Result<> serve_compare(Exchange& exchange, const protocol::Request& first) {
  if (first.stamps().empty()) return fail(EBADMSG, "a comparison needs a name");
  const Place place = TRY(exchange.locate(first.stamps(0).path()));
  ServedMount& mount = *place.mount;
  TRY(exchange.await_closes({place}));
  std::deque<std::unique_ptr<spool::Comparison>> unanswered;
  unanswered.push_back(TRY(begin_comparing(exchange, mount, first)));
  while (true) {
    TRY(exchange.check_running());
    const bool takes_more =
        unanswered.empty() || (unanswered.size() < protocol::kMaxComparisonsOut && exchange.has_request());
    const std::optional<std::vector<Likeness>> answer =
        unanswered.empty()
            ? std::nullopt
            : TRY(unanswered.front()->collect(takes_more ? Duration() : Exchange::kReportInterval));
    if (answer) {
      unanswered.pop_front();
      exchange.reply().set_likenesses(std::string(text_of(std::as_bytes(std::span(*answer)))));
      TRY(exchange.flush());
    } else if (takes_more) {
      unanswered.push_back(
          TRY(begin_comparing(exchange, mount, TRY(exchange.receive(Exchange::kIdleTimeout)).request)));
    } else {
      exchange.add_all_obstacles(mount);
      TRY(exchange.flush());
    }
  }
}

}  // namespace penstock::control
