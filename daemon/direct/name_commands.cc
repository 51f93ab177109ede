#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/path.h"
#include "direct/commands.h"
#include "direct/direct_get.h"

namespace penstock::direct {
namespace {

using control::Exchange;

spool::OperationKind kind_of(protocol::Request::Command command, uint32_t mode) {
  if (command == protocol::Request::SET_ATTRIBUTES) return spool::OperationKind::attributes;
  return S_ISLNK(mode) ? spool::OperationKind::symlink : spool::OperationKind::directory;
}

Result<> add_sighting(Exchange& exchange, const DirectMount& mount, std::string path, const Sighting& seen) {
  TRY(exchange.add_file(mount, {.path = std::move(path),
                                .state = spool::FileState::delivered,
                                .attributes = seen.attributes,
                                .size_bytes = seen.size_bytes}));
  exchange.reply().mutable_files()->rbegin()->set_target(seen.target);
  return {};
}

}  // namespace

Result<> report_progress(Exchange& exchange, DirectMount& mount, uint64_t done_bytes) {
  TRY(exchange.check_running());
  if (exchange.client_has_left()) return fail(protocol::kGone, "the client has left");
  exchange.reply().mutable_progress()->set_done_bytes(done_bytes);
  exchange.add_all_obstacles(mount);
  return exchange.flush();
}

Result<spool::Outcome> await(Exchange& exchange, DirectMount& mount, PostedOperation& posted,
                             uint64_t done_bytes) {
  while (true) {
    if (std::optional<spool::Outcome> done = TRY(posted.collect(Exchange::kReportInterval)))
      return std::move(*done);
    TRY(report_progress(exchange, mount, done_bytes));
  }
}

Result<> serve_names(Exchange& exchange, DirectMount& mount, const protocol::Request& request) {
  // Level by level, or the receiver would make a missing parent with permissions of its own. Links come last,
  // each by itself, since one may lead through another.
  std::map<size_t, std::vector<spool::Operation>> turns;
  size_t last_turn = kMaxPathBytes;
  for (const protocol::Stamp& stamp : request.stamps()) {
    spool::Operation operation{
        .kind = kind_of(request.command(), stamp.mode()),
        .path = TRY(exchange.locate(stamp.path())).path,
        .source = stamp.target(),
        .attributes = {.mode = stamp.mode(), .atime_ns = stamp.atime_ns(), .mtime_ns = stamp.mtime_ns()}};
    const size_t turn = S_ISLNK(stamp.mode()) ? ++last_turn : std::ranges::count(operation.path, '/');
    turns[turn].push_back(std::move(operation));
  }
  for (const auto& [turn, operations] : turns) {
    std::vector<std::unique_ptr<PostedOperation>> outbox;
    outbox.reserve(operations.size());
    for (const spool::Operation& operation : operations) outbox.push_back(mount.outbox().post(operation));
    for (size_t index = 0; index < outbox.size(); ++index) {
      const Result<spool::Outcome> done = await(exchange, mount, *outbox[index]);
      if (done) continue;
      if (done.error().code == protocol::kGone) return fail(done.error());
      TRY(exchange.add_failure(mount, {.path = operations[index].path, .cause = done.error().message}));
    }
  }
  return exchange.finish();
}

Result<> serve_browse(Exchange& exchange, DirectMount& mount, const protocol::Request& request) {
  if (request.paths_size() != 1) return fail(EBADMSG, "a look needs one path");
  const std::string path = TRY(exchange.locate(request.paths(0))).path;
  const GoOn go_on = [&] { return report_progress(exchange, mount).has_value(); };
  if (!request.has_cursor()) {
    TRY(add_sighting(exchange, mount, path, TRY(look_at(mount.outbox(), path, go_on))));
    return exchange.finish();
  }
  const Findings page = TRY(ask(
      mount.outbox(), {.kind = spool::OperationKind::list, .path = path, .cursor = request.cursor()}, go_on));
  if (page.lacks_directory) return fail(ENOENT, "it has been removed meanwhile");
  for (const Sighting& seen : page.sightings) {
    if (seen.name.empty()) return fail(EPROTO, "the receiver has listed an entry without a name");
    TRY(add_sighting(exchange, mount, join_path(path, seen.name), seen));
  }
  if (page.cursor) exchange.reply().set_cursor(*page.cursor);
  return exchange.finish();
}

}  // namespace penstock::direct
