#include "app/daemon.h"

#include <algorithm>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock {
namespace {

std::string identity_of(const receive::LinkedSender& sender) { return sender.spool_id + sender.address; }

}  // namespace

Result<std::unique_ptr<Daemon>> Daemon::start(config::Config config,
                                              const std::function<void(std::string)>& on_unmounted) {
  std::unique_ptr<Daemon> daemon(new Daemon(std::move(config)));
  config::Config& settings = daemon->config_;
  daemon->typed_mounts_ = settings.mounts;
  TRY(config::resolve_places(settings));
  config::put_rdma_first(settings);
  const std::vector<link::Key> keys = TRY(config::load_keys(settings));
  daemon->server_ = TRY(control::Server::bind(settings.socket));
  TRY(daemon->lock_state());

  // Mounts come before any RDMA resource, since mounting may fork. The receiver comes before the senders,
  // since they may be dialling it.
  for (const config::Mount& mount : settings.mounts) {
    TRY(daemon->add_mount(mount, [on_unmounted, path = mount.path] { on_unmounted(path); }));
  }
  if (settings.receive) TRY(daemon->start_receiver(keys));
  for (const std::unique_ptr<MountService>& service : daemon->mounts_) TRY(service->start_sending(keys));
  daemon->register_spools();
  for (const control::StraySpool& stray : daemon->stray_spools()) log::warning("{}", stray.notice);
  daemon->sample();
  TRY(daemon->server_->start(*daemon));
  return daemon;
}

Result<> Daemon::lock_state() {
  TRY(make_directories(config_.state_dir, 0700));
  Result<Fd> lock = control::lock_file(join_path(config_.state_dir, "penstockd.lock"));
  if (!lock && lock.error().code == EBUSY) {
    return fail(EBUSY, "another penstockd uses {}. Stop it, or give this one its own `state_dir`.",
                printable(config_.state_dir));
  }
  state_lock_ = TRY(std::move(lock));
  return spools_.open(config_.state_dir);
}

Result<> Daemon::start_receiver(const std::vector<link::Key>& keys) {
  receive::Options options = *config_.receive;
  options.keys = keys;
  receiver_ = TRY(receive::Receiver::start(std::move(options)));
  config_.receive->listen.port = receiver_->port();
  log::info("receiving at {}", link::to_string(config_.receive->listen));
  return {};
}

Result<> Daemon::add_mount(const config::Mount& mount, std::function<void()> on_unmounted) {
  mounts_.push_back(TRY(MountService::mount(mount, std::move(on_unmounted))));
  const Result<> bare = mounts_.back()->check_hides_nothing();
  if (!bare) set_problem(mount.path, bare.error().message);
  return {};
}

// A full disk must not keep the daemon from draining, so a failure is only shown, and tried again.
void Daemon::register_spools() {
  std::string problem;
  for (size_t i = 0; i < mounts_.size(); ++i) {
    const config::Mount& mount = config_.mounts[i];
    if (const Result<> entered = spools_.enter(mounts_[i]->spool_id(), mount.path, mount.spool.directory);
        !entered) {
      problem = fmt::format("cannot record the spools in {}: {}. Check that disk and its free space.",
                            printable(config_.state_dir), entered.error().message);
    }
  }
  spools_are_registered_ = problem.empty();
  set_problem("spools", problem);
}

void Daemon::set_problem(const std::string& topic, const std::string& message) {
  const Lock lock(mutex_);
  if (std::exchange(problems_[topic], message) != message && !message.empty()) log::warning("{}", message);
}

Result<> Daemon::apply_config_file() {
  const config::Config fresh = TRY(config::read(config_.file));
  const std::vector<link::Key> keys = TRY(config::load_keys(fresh));
  struct Update {
    MountService& service;
    const config::Mount& mount;
    bool keeps_spool;  ///< If not, `to` and `spool_limit` are meant for the other one.
  };
  std::vector<Update> updates;
  for (size_t i = 0; i < mounts_.size(); ++i) {
    const auto mount = std::ranges::find(fresh.mounts, typed_mounts_[i].path, &config::Mount::path);
    if (mount == fresh.mounts.end()) continue;
    updates.push_back({*mounts_[i], *mount, mount->spool.directory == typed_mounts_[i].spool.directory});
    if (updates.back().keeps_spool) TRY(mounts_[i]->check_move_to(*mount));
  }
  for (const auto& [service, mount, keeps_spool] : updates) {
    if (keeps_spool) TRY(service.move_to(mount));
  }
  for (const auto& [service, mount, keeps_spool] : updates) {
    if (keeps_spool) service.set_spool_limit(mount.spool.limit_bytes);
    service.update(mount, keys);
  }
  log::set_level(fresh.log_level);
  config_.drain_timeout = fresh.drain_timeout;
  if (receiver_) receiver_->set_keys(keys);
  log::info("reloaded {}", printable(config_.file));
  set_problem("reload", fresh.fixed_settings == config_.fixed_settings
                            ? ""
                            : fmt::format("{} has changes that a reload does not apply. Restart the daemon.",
                                          printable(config_.file)));
  return {};
}

void Daemon::reload() {
  if (const Result<> applied = apply_config_file(); !applied) {
    set_problem("reload", "");
    set_problem("reload", "the reload failed, and the old settings stay: " + applied.error().message);
  }
}

void Daemon::sample() {
  if (!spools_are_registered_) register_spools();
  for (const std::unique_ptr<MountService>& service : mounts_) service->sample();
  if (!receiver_) return;
  const receive::ReceiverStatus status = receiver_->status();
  const Instant now = steady_time();
  const Lock lock(mutex_);
  receive_rate_.sample(now, status.received_bytes);
  std::map<std::string, RateMeter> present;
  for (const receive::LinkedSender& sender : status.senders) {
    RateMeter& meter = present[identity_of(sender)] = sender_rates_[identity_of(sender)];
    meter.sample(now, sender.received_bytes);
  }
  sender_rates_ = std::move(present);
}

bool Daemon::is_deadlocked() const {
  return std::ranges::any_of(
      mounts_, [](const std::unique_ptr<MountService>& service) { return service->is_deadlocked(); });
}

void Daemon::begin_drain() {
  draining_ = true;
  for (const std::unique_ptr<MountService>& service : mounts_) service->begin_drain();
}

bool Daemon::drained() {
  bool all = true;
  for (const std::unique_ptr<MountService>& service : mounts_) all = service->drained() && all;
  return all;
}

void Daemon::report_leftovers() {
  for (const std::unique_ptr<MountService>& service : mounts_) {
    if (!service->report_leftovers()) spools_.strike(service->spool_id());
  }
}

std::vector<control::ServedMount*> Daemon::mounts() {
  std::vector<control::ServedMount*> mounts;
  mounts.reserve(mounts_.size());
  for (const std::unique_ptr<MountService>& service : mounts_) mounts.push_back(service.get());
  return mounts;
}

Result<> Daemon::acknowledge_exports() {
  if (!receiver_) return {};
  return receiver_->acknowledge();
}

control::ReceiverSnapshot Daemon::receiver_snapshot(const spool::Caller& caller) {
  control::ReceiverSnapshot snapshot{.listen = link::to_string(config_.receive->listen),
                                     .wanted_transport = config_.receive->link.transport,
                                     .status = receiver_->status()};
  if (!spool::is_administrator(caller.user.uid)) snapshot.status.last_refusal.clear();  // It names a file.
  const Lock lock(mutex_);
  snapshot.bytes_per_second = receive_rate_.per_second();
  for (const receive::LinkedSender& sender : snapshot.status.senders) {
    const auto meter = sender_rates_.find(identity_of(sender));
    snapshot.sender_bytes_per_second.push_back(meter == sender_rates_.end() ? 0 : meter->second.per_second());
  }
  return snapshot;
}

control::Snapshot Daemon::snapshot(const spool::Caller& caller) {
  control::Snapshot snapshot{.taken_ns = wall_time_ns(),
                             .started_ns = started_ns_,
                             .draining = draining_,
                             .config_file = config_.file};
  for (const std::unique_ptr<MountService>& service : mounts_)
    snapshot.mounts.push_back(service->snapshot(caller));
  if (receiver_) snapshot.receiver = receiver_snapshot(caller);
  for (control::StraySpool& stray : stray_spools()) snapshot.problems.push_back(std::move(stray.notice));
  const Lock lock(mutex_);
  for (const auto& [topic, message] : problems_) {
    if (!message.empty()) snapshot.problems.push_back(message);
  }
  return snapshot;
}

}  // namespace penstock
