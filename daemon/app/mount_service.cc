#include "app/mount_service.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "base/log.h"
#include "base/numa.h"
#include "base/text.h"
#include "base/units.h"
#include "common/control/words.h"

namespace penstock {
namespace {

using namespace std::chrono_literals;

/// A drain ends the backoff, so a peer that has come back has this long to show it.
constexpr Duration kPatienceWithAbsentPeer = 1s;
/// A connected receiver may be silent for as long as it takes to sync a large file.
constexpr Duration kPatienceWithSlowPeer = 20s;

/// Shorter than the time between two reports, so a command that runs alone looks for itself each time.
constexpr Duration kStallFreshFor = 100ms;

Failure in_mount(const std::string& path, const Error& error) {
  return fail(error.code, "mount {}: {}", printable(path), error.message);
}

}  // namespace

spool::Caller own_caller() { return {.user = {.uid = ::geteuid(), .gid = ::getegid()}}; }

Result<std::unique_ptr<MountService>> MountService::mount(const config::Mount& settings,
                                                          std::function<void()> on_unmounted) {
  std::unique_ptr<MountService> service(new MountService(settings));
  Result<std::unique_ptr<spool::Spool>> spool = spool::Spool::open(settings.spool);
  if (!spool) return in_mount(settings.path, spool.error());
  service->spool_ = std::move(*spool);
  service->detector_ = TRY(StallDetector::open(settings.spool.directory, service->admin()));
  service->summaries_.emplace(service->admin(), *service->detector_);
  const WriteLock lock(service->mount_mutex_);
  service->mount_ = TRY(fuse::Mount::open(
      *service->spool_,
      {.path = settings.path, .allow_other = settings.allow_other, .on_unmounted = std::move(on_unmounted)}));
  service->device_ = service->mount_->device();
  service->hides_nothing_ = service->mount_->check_hides_nothing();
  return service;
}

Result<> MountService::start_sending(const std::vector<link::Key>& keys) {
  send::Options options = settings_.send;
  options.keys = config::keys_for(settings_, keys);
  {
    const Lock lock(target_mutex_);
    keys_ = options.keys;
  }
  Result<std::unique_ptr<send::Sender>> sender = send::Sender::start(std::move(options), spool_->outbox());
  if (!sender) return in_mount(path(), sender.error());
  sender_ = std::move(*sender);
  log::info("mounted {}, which goes to {}; its spool is {}", printable(path()), printable(settings_.to),
            printable(settings_.spool.directory));
  return {};
}

config::Mount MountService::target() {
  const Lock lock(target_mutex_);
  return target_;
}

Result<> MountService::check_move_to(const config::Mount& settings) {
  if (settings.spool.destination == target().spool.destination) return {};
  // The main thread must not wait for a spool that is stuck.
  if (const std::optional<control::Stall> stuck = stall())
    return in_mount(path(), {EAGAIN, stuck->cause + " Then reload again."});
  Result<> fits = send::check_target(settings.send);
  if (fits) fits = spool_->check_destination(settings.spool.destination);
  return fits ? fits : in_mount(path(), fits.error());
}

Result<> MountService::move_to(const config::Mount& settings) {
  const config::Mount before = target();
  if (settings.to == before.to) return {};
  std::packaged_task<void()> on_disconnected([] {});
  const std::future<void> disconnected = on_disconnected.get_future();
  sender_->disconnect(std::move(on_disconnected));
  if (settings.spool.destination != before.spool.destination) {
    // Until then, the old destination may yet get its first file.
    disconnected.wait();
    if (const Result<> changed = spool_->set_destination(settings.spool.destination); !changed) {
      sender_->connect_to(before.send);
      return in_mount(path(), changed.error());
    }
  }
  sender_->connect_to(settings.send);
  log::info("{} now goes to {}", printable(path()), printable(settings.to));
  const Lock lock(target_mutex_);
  target_ = settings;
  return {};
}

void MountService::update(const config::Mount& settings, const std::vector<link::Key>& keys) {
  sender_->set_rate_limit(settings.send.rate_limit_bytes_per_second);
  const Lock lock(target_mutex_);
  keys_ = config::keys_for(settings, keys);
  sender_->set_keys(keys_);
}

Result<bench::Report> MountService::bench(uint64_t size_bytes, const GoOn& go_on) {
  const send::SenderStatus status = sender_->status();
  const send::Options destination = target().send;
  send::Options options = settings_.send;
  options.export_name = destination.export_name;
  options.subdirectory = destination.subdirectory;
  options.rate_limit_bytes_per_second = status.rate_limit_bytes_per_second;
  options.peers.clear();
  for (const send::AddressStatus& address : status.addresses) {
    const bool is_in_use = address.way.state == link::Way::State::in_use;
    if (address.refusal.empty())
      options.peers.insert(is_in_use ? options.peers.begin() : options.peers.end(), address.way.address);
  }
  if (options.peers.empty()) return fail(EXDEV, "{}", status.addresses.front().refusal);
  {
    const Lock lock(target_mutex_);
    options.keys = keys_;
  }
  const bench::Measurement found = TRY(bench::measure(options, settings_.spool.directory, size_bytes, go_on));
  return bench::Report{found, bench::diagnose(found, options, usable_processors())};
}

void MountService::sample() {
  detector_->sample();
  summaries_->sample(own_caller());
  const uint64_t sent_bytes = sender_->status().sent_bytes;
  const Lock lock(rate_mutex_);
  rate_.sample(steady_time(), sent_bytes);
}

control::MountSnapshot MountService::snapshot(const spool::Caller& caller) {
  control::Figures known = figures(caller);
  known.summary.paused = spool_->outbox().paused();
  control::MountSnapshot snapshot{.path = path(),
                                  .to = target().to,
                                  .wanted_transport = settings_.send.link.transport,
                                  .spool = std::move(known.summary),
                                  .is_stale = known.is_stale,
                                  .figures_taken_ns = known.taken_ns,
                                  .is_stalled = detector_->known().has_value(),
                                  .sender = sender_->status(),
                                  .obstacles = obstacles()};
  const Lock lock(rate_mutex_);
  snapshot.bytes_per_second = rate_.per_second();
  return snapshot;
}

Result<> MountService::await_closes() {
  const ReadLock lock(mount_mutex_);
  if (!mount_) return {};  // Unmounting has sealed all that was closed.
  return mount_->await_closes();
}

std::optional<control::Stall> MountService::recent_stall() { return detector_->look(kStallFreshFor); }

std::vector<std::string> MountService::obstacles() {
  std::vector<std::string> obstacles;
  if (std::optional<control::Stall> stall = detector_->known()) obstacles.push_back(std::move(stall->cause));
  if (std::string problem = sender_->status().problem; !problem.empty())
    obstacles.push_back(std::move(problem));
  if (spool_->outbox().paused()) obstacles.emplace_back("sending is paused. Run `penstock resume`.");
  return obstacles;
}

void MountService::begin_drain() {
  {
    const WriteLock lock(mount_mutex_);
    mount_.reset();
  }
  Result<std::unique_ptr<spool::Wait>> wait = admin().wait(own_caller(), {""});
  if (!wait) log::warning("cannot drain {}: {}", printable(path()), wait.error().message);
  if (wait) drain_ = std::move(*wait);
  last_advance_ = steady_time();
}

bool MountService::drained() {
  if (!drain_ || spool_->outbox().paused()) return true;
  const Result<spool::WaitReport> report = drain_->poll(Duration());
  if (!report || report->finished) return true;
  const send::SenderStatus sender = sender_->status();
  const std::array marks = {sender.sent_bytes, report->remaining.files, report->remaining.bytes};
  const Instant now = steady_time();
  if (std::exchange(drain_marks_, marks) != marks) last_advance_ = now;
  return now - last_advance_ > (sender.problem.empty() ? kPatienceWithSlowPeer : kPatienceWithAbsentPeer);
}

bool MountService::report_leftovers() {
  const control::MountSnapshot left = snapshot(own_caller());
  const std::string name = printable(path());
  const spool::FileCount backlog = control::backlog_of(left.spool);
  const bool is_drained = !left.is_stale && backlog.files == 0 && left.spool.operations == 0;
  if (is_drained) {
    log::info("{}: nothing is left to send", name);
  } else if (left.is_stale) {
    log::warning("{}: {} Delivery continues at the next start.", name, left.spool.problems.back());
  } else {
    log::warning("{}: {} ({}) left undelivered, of {} in all. Delivery continues at the next start.", name,
                 protocol::count_of(backlog.files, "file"), format_bytes(backlog.bytes),
                 protocol::count_of(std::max(left.spool.operations, backlog.files), "change"));
    for (const std::string& obstacle : left.obstacles) log::warning("{}: {}", name, obstacle);
  }
  for (const spool::FileReport& file : left.spool.troubled) {
    log::warning("{}/{} is {}: {}", name, printable(file.path),
                 protocol::kStateNames.at(static_cast<size_t>(file.state)), file.cause);
  }
  return !is_drained || !left.spool.troubled.empty() || left.spool.missing_since_ns != 0 ||
         !left.spool.problems.empty();
}

}  // namespace penstock
