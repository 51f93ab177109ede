// `penstock put` and `penstock verify`: many small jobs, whose results stream back as they end.

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "common/control/words.h"
#include "control/exchange.h"

namespace penstock::control {
namespace {

using namespace std::chrono_literals;

/// The receiver reads whole files, so a few at a time keep its disk busy.
constexpr size_t kMaxVerificationsOut = 64;
/// A put cannot wait for the spool and for its client at once, so it looks at the client this often. The
/// pause doubles while nothing happens.
constexpr Duration kShortestPause = 2ms;
constexpr Duration kLongestPause = 100ms;

/// The jobs of one connection in one mount. Destroying it cancels those that are unfinished.
class JobStream {
 public:
  JobStream(Exchange& exchange, ServedMount& mount)
      : exchange_(exchange), mount_(mount), jobs_(mount.admin().jobs(exchange.caller())) {}

  spool::Jobs& jobs() { return *jobs_; }
  size_t unfinished() const { return unfinished_.size(); }

  /// Follows a job that has been started, or reports why it could not be.
  Result<> track(uint64_t ticket, spool::FileReport file, const Result<>& started) {
    if (!started) return report_failure(ticket, std::move(file), started.error());
    unfinished_bytes_ += file.size_bytes;
    unfinished_.emplace(ticket, std::move(file));
    return {};
  }

  /// Sends the results that are there within `longest`, and progress when it is due. Returns how many.
  Result<size_t> send_results(Duration longest) {
    const Result<> running = exchange_.check_running();
    std::vector<spool::JobResult> results = jobs_->collect(unfinished_.empty() ? Duration() : longest);
    for (const spool::JobResult& result : results) {
      auto entry = unfinished_.extract(result.ticket);
      CHECK(!entry.empty());
      unfinished_bytes_ -= entry.mapped().size_bytes;
      TRY(result.file ? exchange_.add_file(mount_, *result.file, result.ticket)
                      : report_failure(result.ticket, std::move(entry.mapped()), result.file.error()));
    }
    const bool due = protocol::has_passed(next_report_);
    if (due) add_progress();
    if (due || exchange_.reply().files_size() + exchange_.reply().failures_size() > 0) TRY(exchange_.flush());
    if (!unfinished_.empty()) TRY(running);
    return results.size();
  }

 private:
  Result<> report_failure(uint64_t ticket, spool::FileReport file, const Error& error) {
    file.cause = error.message;
    TRY(exchange_.add_failure(mount_, file, ticket));
    exchange_.reply().mutable_failures()->rbegin()->set_error(error.code);
    return {};
  }

  void add_progress() {
    protocol::Progress& progress = *exchange_.reply().mutable_progress();
    progress.set_remaining_files(unfinished_.size());
    progress.set_remaining_bytes(unfinished_bytes_);
    progress.set_done_bytes(jobs_->done_bytes());
    exchange_.add_all_obstacles(mount_);
    next_report_ = protocol::after(Exchange::kReportInterval);
  }

  Exchange& exchange_;
  ServedMount& mount_;
  std::unique_ptr<spool::Jobs> jobs_;
  std::map<uint64_t, spool::FileReport> unfinished_;
  uint64_t unfinished_bytes_ = 0;
  Instant next_report_;
};

/// The size of a descriptor that is fit to be put. Holding it is the proof that the caller may read the file.
Result<uint64_t> examine(const Exchange& exchange, const Fd& source) {
  // Cached attributes only: asking a mount of our own for fresh ones would be entering it.
  struct statx status{};
  if (::statx(source.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_SIZE, &status) != 0) {
    return fail_errno("cannot examine the source");
  }
  const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
  if (std::ranges::any_of(exchange.mounts(),
                          [&](const ServedMount* mount) { return mount->device() == device; })) {
    return fail(EXDEV, "the source is in a mount already. Use cp or mv.");
  }
  if (!S_ISREG(status.stx_mode)) return fail(EINVAL, "the source is not a regular file");
  const int flags = ::fcntl(source.get(), F_GETFL);
  if ((flags & O_PATH) != 0 || (flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_ACCMODE) {
    return fail(EBADF, "the source is not open for reading");
  }
  return status.stx_size;
}

/// Each unanswered put holds a descriptor, so a connection gets many only while most of those are unused. The
/// kernel has given `latest` the lowest numbers that were free.
size_t most_puts_out(const ReceivedRequest& latest) {
  const bool is_ample =
      latest.descriptors.empty() || latest.descriptors.back().get() < ::sysconf(_SC_OPEN_MAX) / 4;
  return is_ample ? protocol::kMaxPutsOut : protocol::kMaxPutsOnTheirWay;
}

spool::PutTerms terms_of(const protocol::Request& request, ptrdiff_t index) {
  if (index >= request.terms_size()) return {};
  const protocol::PutTerms& terms = request.terms(static_cast<int>(index));
  return {terms.may_be_there(), terms.spares_other()};
}

Result<> start_puts(Exchange& exchange, const ServedMount& mount, JobStream& stream, ReceivedRequest batch,
                    uint64_t& next_ticket) {
  if (batch.request.command() != protocol::Request::PUT ||
      batch.descriptors.size() != static_cast<size_t>(batch.request.paths_size())) {
    return fail(EBADMSG, "a put needs one descriptor for each path");
  }
  std::vector<spool::Put> puts;
  std::vector<std::pair<uint64_t, spool::FileReport>> files;  // With their tickets.
  auto source = batch.descriptors.begin();
  for (const std::string& path : batch.request.paths()) {
    const Place place = TRY(exchange.locate(path));
    if (place.mount != &mount) return fail(EXDEV, "one put cannot go to two mounts");
    if (const Result<uint64_t> size_bytes = examine(exchange, *source)) {
      puts.push_back({next_ticket, place.path, std::move(*source),
                      terms_of(batch.request, source - batch.descriptors.begin())});
      files.emplace_back(next_ticket, spool::FileReport{.path = place.path, .size_bytes = *size_bytes});
    } else {
      TRY(stream.track(next_ticket, {.path = place.path}, fail(size_bytes.error())));
    }
    ++source;
    ++next_ticket;
  }
  const std::vector<Result<>> started = stream.jobs().put(std::move(puts));
  for (size_t i = 0; i < files.size(); ++i)
    TRY(stream.track(files[i].first, std::move(files[i].second), started[i]));
  exchange.reply().set_taken(next_ticket);
  return exchange.flush();
}

Result<> start_verification(JobStream& stream, uint64_t ticket, const spool::FileReport& file,
                            SumKinds kinds) {
  while (stream.unfinished() >= kMaxVerificationsOut) TRY(stream.send_results(Exchange::kReportInterval));
  if (file.state == spool::FileState::delivered) {
    return stream.track(ticket, file, stream.jobs().verify(ticket, file.path, kinds));
  }
  return stream.track(ticket, file,
                      fail(EAGAIN, "it is {}, so it has no receipt yet. See `penstock wait`.",
                           protocol::kStateNames.at(static_cast<size_t>(file.state))));
}

Result<> verify_in(Exchange& exchange, ServedMount& mount, const std::vector<Place>& places, SumKinds kinds) {
  JobStream stream(exchange, mount);
  uint64_t next_ticket = 0;
  for (const Place& place : places) {
    if (place.mount != &mount) continue;
    Result<> going;
    TRY(mount.admin().list(exchange.caller(), place.path, std::nullopt, [&](const spool::FileReport& file) {
      if (S_ISREG(file.attributes.mode)) going = start_verification(stream, next_ticket++, file, kinds);
      return going.has_value();
    }));
    TRY(going);
  }
  while (stream.unfinished() > 0) TRY(stream.send_results(Exchange::kReportInterval));
  return {};
}

}  // namespace

// It ends with an error even when all is well: the client hangs up once it has every answer.
Result<> serve_put(Exchange& exchange, ReceivedRequest first) {
  if (first.request.paths().empty()) return fail(EBADMSG, "a put needs a path");
  if (exchange.host().draining()) return Exchange::stopping();
  ServedMount& mount = *TRY(exchange.locate(first.request.paths(0))).mount;
  TRY(exchange.await_entry(mount));
  TRY(mount.await_closes());
  JobStream stream(exchange, mount);
  uint64_t next_ticket = 0;
  size_t most_out = most_puts_out(first);
  TRY(start_puts(exchange, mount, stream, std::move(first), next_ticket));

  for (Duration pause = kShortestPause;;) {
    const bool more_waiting = exchange.has_request();
    const bool has_room = stream.unfinished() < most_out && !exchange.host().draining();
    const size_t ended = TRY(stream.send_results(more_waiting && has_room ? Duration() : pause));
    if (exchange.client_has_left()) return fail(protocol::kGone, "the put has ended");
    pause = ended > 0 ? kShortestPause : std::min(2 * pause, kLongestPause);
    if (stream.unfinished() > 0 && !(more_waiting && has_room)) continue;

    ReceivedRequest batch = TRY(exchange.receive(Exchange::kIdleTimeout));
    if (exchange.host().draining()) return Exchange::stopping();
    most_out = most_puts_out(batch);
    TRY(start_puts(exchange, mount, stream, std::move(batch), next_ticket));
    pause = kShortestPause;
  }
}

Result<> serve_verify(Exchange& exchange, const protocol::Request& request) {
  const SumKinds kinds = SumKinds::known_in(request.sums());
  if (kinds.bits != request.sums())
    return fail(ENOSYS, "the daemon does not know this checksum. Restart it after an upgrade.");
  const std::vector<Place> places = TRY(exchange.scope(request));
  TRY(exchange.await_closes(places));
  for (ServedMount* mount : exchange.mounts()) {
    if (std::ranges::count(places, mount, &Place::mount) > 0) TRY(verify_in(exchange, *mount, places, kinds));
  }
  return exchange.finish();
}

}  // namespace penstock::control
