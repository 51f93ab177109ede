#include "simulation.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "base/path.h"
#include "base/summer.h"
#include "base/units.h"
#include "space_check.h"
#include "spool/api/options.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {
namespace {

using namespace std::chrono_literals;

/// A refusal that was on its way when its cause ended may fail one more try, and a retry another.
constexpr int kMostTries = 4;
/// For what must end once nothing is wrong.
constexpr Duration kPatience = 5min;

/// How long a call may still fail after a fault: by the link's silence and the backoff of a refusal.
constexpr Duration kAftermath = 2min;

spool::Options pick_spool(Chance& chance, uint64_t seed, const std::vector<std::string>& markers) {
  spool::Options options{.markers = markers, .live = {std::string(kLivePath)}, .live_interval = 500ms};
  if (seed % 2 == 0) options.sums.add(SumKind::crc32c);
  if (seed % 4 == 0) options.sums.add(SumKind::md5);  // Which has a thread of its own.
  if (has_small_spool(seed)) options.limit_bytes = 4 * kMiB + chance.below(5) * kMiB / 2;
  return options;
}

}  // namespace

bool has_small_spool(uint64_t seed) { return seed % 25 == 9 || seed >= 1'000'000; }

Simulation::Simulation(uint64_t seed, Story& its_story, const std::vector<std::string>& mounts_markers)
    : story(its_story),
      chance(seed),
      model(scratch / "plain"),
      cluster(story, scratch, seed ^ 0x5eed, pick_spool(chance, seed, mounts_markers)),
      mount(cluster),
      destination(story, cluster, model),
      order(story, model, destination),
      checkpoints(chance),
      waits(story, mount, model, destination),
      puts(story, scratch, mount, model, destination),
      writers(story, mount, model, [this](const auto& call) { insist(call); }),
      readers(story, mount, model, [this](const auto& call) { insist(call); }),
      log(story, cluster, mount, [this](const auto& call) { insist(call); }),
      tap_({.on_sync = [this](const std::string& path) { return on_sync(path); },
            .after_rename = [this] { after_rename(); },
            // The receiver syncs a group of files at once on the first, and one by one on the second.
            .file_system = seed % 2 == 0 ? FileSystemKind::ext4 : FileSystemKind::tmpfs}) {
  cluster.observers = {.after_task = [this](bool is_left_behind) { after_task(is_left_behind); },
                       .after_turn = [this] { after_turn(); }};
  mount.while_parked = [this] { while_parked(); };
  model.on_update = [this] { order.note_model(); };
  destination.on_change = [this](const std::vector<std::string>& news) {
    for (const std::string& path : news) order.check(path);
    checkpoints.check(*this, news);
  };
}

bool Simulation::follow(int plain_result, const std::string& what, const std::function<Result<>()>& call) {
  if (plain_result != 0) return false;
  story.note("{}", what);
  model.update();
  testing::must(call());
  return true;
}

int Simulation::on_sync(const std::string& path) {
  if (!one_failed_sync_in || !is_within(path, cluster.export_root())) return 0;
  return chance.one_in(*one_failed_sync_in) ? EIO : 0;
}

/// A reader at the destination also sees what a task has done only in part.
void Simulation::after_rename() noexcept {
  try {
    if (!broken_in_task_) destination.look();
  } catch (...) {
    broken_in_task_ = std::current_exception();
  }
}

void Simulation::after_task(bool is_left_behind) {
  if (is_left_behind) {
    story.meet("a receiver that was left behind goes on");
    destination.look_after_late_task();
  } else {
    destination.look();
  }
  log.look();
}

void Simulation::after_turn() {
  if (broken_in_task_) std::rethrow_exception(broken_in_task_);
  heal_faults(story.now());
  const uint64_t progress = cluster.sender().progress();
  if (progress == polled_progress_ && story.now() < next_poll_) return;
  polled_progress_ = progress;
  next_poll_ = story.now() + 250ms;
  check_space(cluster.sender());
  waits.poll();
  puts.poll();
}

void Simulation::while_parked() {
  if (faults_under_calls_.empty() || !chance.one_in(40)) return;
  if (!chance.among(faults_under_calls_)->run(*this)) return;
  troubled_at_ = story.now();
  story.meet("a fault strikes under a parked call");
}

void Simulation::keep_fault(const std::string& name, Duration duration, std::function<void()> heal) {
  story.note("FAULT for {}: {}", format_duration(duration), name);
  CHECK(faults_.emplace(name, Fault{story.now() + duration, std::move(heal)}).second);
}

void Simulation::heal_faults(Instant due_by) {
  std::erase_if(faults_, [&](const auto& entry) {
    if (entry.second.until > due_by) return false;
    story.note("HEALED: {}", entry.first);
    troubled_at_ = story.now();
    entry.second.heal();
    return true;
  });
}

void Simulation::insist(const std::function<Result<>()>& call) {
  Result<> result = call();
  const std::vector<const Action*> spared = std::exchange(faults_under_calls_, {});
  for (int tries = 1; !result && tries < kMostTries; ++tries) {
    story.note("that fails: {}", errno_text(result.error().code));
    heal_faults(Instant::max());
    if (story.now() > troubled_at_ + kAftermath) break;
    cluster.run_for(tries * tries * 1s);
    result = call();
  }
  faults_under_calls_ = spared;
  if (!result) violation("a call on the mount fails though nothing is wrong: {}", result.error().message);
}

void Simulation::drop_clients() {
  waits.drop();
  puts.drop();
  writers.abandon_all();
  readers.drop();
  log.drop();
}

void Simulation::publish(const std::string& path) {
  Object& file = *model.find(path);
  file.is_in_doubt = false;
  model.add_version(file);
  model.update();
  story.note("publish {}: {:.8}", path, file.versions.back().digest.hex());
  testing::must(mount.admin().publish(Mount::caller(), path));
}

/// Each action as often as its weight. A seed leaves some faults out, so that the others meet more often.
std::vector<const Action*> Simulation::pick_actions() {
  std::vector<const Action*> actions;
  for (const Action& operation : operations()) {
    actions.insert(actions.end(), operation.weight * (1 + chance.below(3)), &operation);
  }
  if (cluster.sender().spool_options().limit_bytes != 0) {
    for (const Action& operation : large_operations())
      actions.insert(actions.end(), operation.weight * (1 + chance.below(3)), &operation);
  }
  for (const Action& fault : faults()) {
    const size_t count = fault.weight * chance.below(3);
    actions.insert(actions.end(), count, &fault);
    if (!fault.ends_sender) faults_under_calls_.insert(faults_under_calls_.end(), count, &fault);
  }
  return actions;
}

void Simulation::run(int steps) {
  const std::vector<const Action*> actions = pick_actions();
  for (int step = 0; step < steps;) {
    const Action& action = *chance.among(actions);
    if (!action.run(*this)) continue;
    story.meet(std::string(action.name));
    if (std::ranges::count(faults(), action.name, &Action::name) > 0) troubled_at_ = story.now();
    ++step;
    cluster.run_for(chance.one_in(8) ? chance.between(10ms, 3s) : chance.between(1us, 10ms));
    puts.start();
  }
  drain();
  check_readers();
  check_trees();
  check_sums();
  check_nothing_is_left();
  check_temporaries();
  story.note("the end, after {} messages", cluster.network().messages());
}

void Simulation::settle_down(const Object* stays_held) {
  story.note("all is healed and closed");
  heal_faults(Instant::max());
  while (!writers.all().empty()) writers.close(writers.all().front());
  for (const auto& [path, entry] : std::map(model.entries())) {
    if (entry.object->is_in_doubt && entry.object != stays_held) publish(path);
  }
}

void Simulation::drain() {
  faults_under_calls_.clear();
  settle_down();
  if (!cluster.run_until([this] { return log.has_arrived(); }, kPatience))
    violation("the log does not arrive");
  if (log.is_open()) log.close(false);
  for (int tries = 0; puts.unfinished() > 0; ++tries) {
    if (tries == 30) violation("a put does not get through though nothing is wrong: {}", puts.last_failure());
    puts.start();
    cluster.run_until([this] { return puts.unfinished() == 0; }, 3s);
  }
  const auto await_waits = [this] {
    if (!cluster.run_until([this] { return waits.running() == 0; }, kPatience))
      violation("a wait does not end");
  };
  await_waits();
  for (int tries = 0; tries < kMostTries; ++tries) {
    waits.begin("");
    await_waits();
    if (waits.last_failure().empty()) return;
    cluster.run_for(1s);
  }
  violation("a wait fails though nothing is wrong: {}", waits.last_failure());
}

/// Now that every removal has reached the destination.
void Simulation::check_readers() {
  while (!readers.all().empty()) {
    readers.read(readers.all().front(), {0, kMaxFileBytes});
    readers.close(readers.all().front());
  }
}

/// The last wait has compared names, modes and contents. This adds what a later change could hide from it.
void Simulation::check_trees() {
  cluster.run_for(30s);  // For fetched copies to expire, and for any late effect.
  destination.look_closely();
  for (const auto& [path, shown] : destination.shown())
    destination.expect_as_in_model(path, "all has drained");
  for (const auto& [path, entry] : model.entries()) {
    destination.expect_as_in_model(path, "all has drained");
    const struct stat plain = model.status(path);
    const struct stat& there = destination.shown().at(path).status;
    const spool::NodeStat mounted = testing::must(mount.stat(path));
    if (mounted.attributes.mode != plain.st_mode) violation("the mount shows {} with another mode", path);
    if (S_ISDIR(plain.st_mode)) continue;
    if (std::cmp_not_equal(mounted.size_bytes, plain.st_size))
      violation("the mount shows {} with another size", path);
    if (there.st_nlink != plain.st_nlink)
      violation("{} has {} links at the destination", path, there.st_nlink);
    if (S_ISREG(plain.st_mode) && to_ns(there.st_mtim) != mounted.attributes.mtime_ns) {
      violation("{} has another time at the destination than in the mount", path);
    }
  }
}

void Simulation::check_sums() {
  const SumKinds kinds = cluster.sender().spool_options().sums;
  const auto check = [&](const spool::FileReport& file) {
    if (!S_ISREG(file.attributes.mode)) return true;
    std::vector<Summer> summers = testing::must(make_summers(kinds));
    const std::string content = testing::read_file(join_path(cluster.export_root(), file.path));
    for (Summer& summer : summers) summer.feed(0, bytes_of(content));
    if (file.sums != sums_of(summers)) violation("the receipt of {} has wrong sums", file.path);
    return true;
  };
  if (!kinds.empty()) testing::must(cluster.sender().spool().admin().list({}, "", std::nullopt, check));
}

/// Only a file that was cut off or sent ahead may leave a temporary, and only until the sweep.
void Simulation::check_temporaries() {
  bool is_any_left = false;
  for (const auto& [path, status] : list_tree(cluster.export_root())) {
    if (is_hidden(path) && !is_penstocks(path)) violation("{} is left in the export", path);
    if (!is_penstocks(path)) continue;
    const spool::Id version = std::stoll(path.substr(path.rfind('-') + 1));
    if (!cluster.sender().may_have_left_temporary(version)) violation("{} is left in the export", path);
    is_any_left = true;
  }
  if (!is_any_left) return;
  for (ReceivingNode& node : cluster.receivers()) node.restart_much_later();
  cluster.run_for(5s);
  for (const auto& [path, status] : list_tree(cluster.export_root())) {
    if (is_penstocks(path)) violation("{} has outlasted the sweep", path);
  }
}

void Simulation::check_nothing_is_left() {
  const spool::Summary summary = testing::must(mount.admin().summary(Mount::caller()));
  if (summary.operations > 0 || summary.spool_bytes > 0) {
    violation("the spool still has {} operations and {} bytes", summary.operations, summary.spool_bytes);
  }
  std::set<const Object*> files;
  for (const auto& [path, entry] : model.entries()) {
    if (entry.object->type != S_IFDIR) files.insert(entry.object);
  }
  for (size_t state = 0; state < summary.by_state.size(); ++state) {
    const size_t wanted =
        state == static_cast<size_t>(spool::FileState::delivered) ? files.size() + (log.exists() ? 1 : 0) : 0;
    const uint64_t counted = summary.by_state.at(state).files;
    if (counted != wanted) violation("the spool counts {} files in state {}, not {}", counted, state, wanted);
  }
  for (const auto& [path, status] :
       list_tree(join_path(cluster.sender().spool_options().directory, "data"))) {
    if (S_ISREG(status.st_mode) && status.st_size > 0) violation("data/{} is left in the spool", path);
  }
  const send::SenderStatus sender = cluster.sender().sender().status();
  if (sender.free_buffers != sender.buffers) violation("the sender has not got all its buffers back");
  for (const ReceivingNode& node : cluster.receivers()) {
    const auto status = node.receiver().status();
    if (status.free_buffers != status.buffers || status.held_buffers > 0)
      violation("{} has not got all its buffers back", node.name());
  }
}

}  // namespace penstock::simulation
