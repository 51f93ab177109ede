#include "receive/export.h"

#include <sys/statvfs.h>

#include <algorithm>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"

namespace penstock::receive {
namespace {

using namespace std::chrono_literals;

constexpr Duration kCareInterval = 3s;
/// Longer than a turn in a long line of senders.
constexpr Duration kParkedLifetime = 10min;
/// Each holds two descriptors.
constexpr size_t kMaxParked = 512;

}  // namespace

Result<std::unique_ptr<Export>> Export::create(EventLoop& loop, const Options& all, size_t index,
                                               Tally& tally, std::unique_ptr<disk::Engine> engine) {
  const ExportOptions& options = all.exports[index];
  if (options.owners == Owners::preserve) TRY(Identity::probe(loop.runtime()));
  std::unique_ptr<Litter> litter = TRY(Litter::open(all.state_directory, options));
  std::shared_ptr<MountRecord> mount_record =
      TRY(MountRecord::open(all.state_directory, options, loop.runtime()));
  return std::unique_ptr<Export>(
      new Export(loop, all, index, tally, std::move(litter), std::move(mount_record), std::move(engine)));
}

Export::Export(EventLoop& loop, const Options& all, size_t index, Tally& tally,
               std::unique_ptr<Litter> litter, std::shared_ptr<MountRecord> mount_record,
               std::unique_ptr<disk::Engine> engine)
    : loop_(loop),
      options_(all.exports[index]),
      temporary_lifetime_(all.temporary_lifetime),
      index_(index),
      tally_(tally),
      litter_(std::move(litter)),
      mount_record_(std::move(mount_record)),
      watch_timer_(loop, [this] { watch(); }),
      care_timer_(loop, [this] { look_after(); }),
      sweep_timer_(loop, [this] { sweep(); }),
      crews_(std::in_place, loop, std::move(engine), all.commit_threads) {
  tally_.update([&](Status& status) { status.exports.push_back({options_.name, options_.path}); });
  watch_timer_.start(1s);
  care_timer_.start(0s);
  sweep_timer_.start(0s);
}

void Export::stop() {
  stopping_ = true;
  watch_timer_.cancel();
  care_timer_.cancel();
  sweep_timer_.cancel();
  crews_.reset();
}

std::unique_ptr<Scope> Export::scope_for(const wire::Hello& hello) {
  return std::make_unique<Scope>(
      loop_.runtime(), options_, syncs_, *litter_, to_hex(hello.writer_id),
      to_hex(hello.spool_id.size() == wire::kSpoolIdBytes ? hello.spool_id : hello.writer_id),
      hello.subdirectory, printable(hello.node.substr(0, kMaxNameBytes)),
      hello.capabilities.shared_with(Capabilities::own()), mount_record_);
}

void Export::park(std::string temporary_name, std::unique_ptr<Incoming> file) {
  parked_.push_back({std::move(temporary_name), std::move(file), loop_.now()});
  if (parked_.size() > kMaxParked) evict_oldest();
}

std::unique_ptr<Incoming> Export::unpark(const std::string& temporary_name) {
  const auto found = std::ranges::find(parked_, temporary_name, &Parked::temporary_name);
  if (found == parked_.end()) return nullptr;
  std::unique_ptr<Incoming> file = std::move(found->file);
  parked_.erase(found);
  return file;
}

void Export::evict_oldest() {
  // Closing may wait for a file server.
  committing().run([file = std::move(parked_.front().file)] { return true; }, [](bool) {});
  parked_.pop_front();
}

void Export::look_after() {
  while (!parked_.empty() && loop_.now() - parked_.front().since >= kParkedLifetime) evict_oldest();
  staging().run([this] { return free_bytes_of(*mount_record_); },
                [this](Result<uint64_t> free_bytes) {
                  free_bytes_ = std::move(free_bytes);
                  report();
                  care_timer_.start(kCareInterval);
                });
}

void Export::look_again() {
  if (care_timer_.running()) care_timer_.start(0s);
}

void Export::watch() {
  watch_timer_.start(1s);
  const bool is_stalled = crews_->tick();
  if (is_stalled == !stall_.empty()) return;
  if (is_stalled) {
    stall_ = fmt::format(
        "the file system of {} does not answer. Check on the receiver whether it is frozen, or its disk or "
        "server is down.",
        printable(options_.path));
    log::warning("the export \"{}\" is stalled: {}", printable(options_.name), stall_);
  } else {
    stall_.clear();
    log::info("the export \"{}\" answers again", printable(options_.name));
  }
  report();
  if (on_stall_) on_stall_();
}

void Export::report() {
  tally_.update([&](Status& status) {
    ExportStatus& own = status.exports[index_];
    own.free_bytes = free_bytes_ ? std::optional(*free_bytes_) : std::nullopt;
    own.problem = free_bytes_ ? "" : free_bytes_.error().message;
    if (!stall_.empty()) own.problem = "it is stalled: " + stall_;
  });
}

void Export::sweep() {
  reading().run(
      [this, root_is_swept = root_is_swept_]() -> Result<> {
        const Directory root = TRY(mount_record_->open_root());
        litter_->sweep(root, temporary_lifetime_, stopping_);
        // Neither a guard's removal nor the record of litter is synced, so a power cut can bring back a guard
        // that is on no record. Later sweeps list the root only if it is marked.
        return root_is_swept ? Result<>() : remove_idle_guards(root, stopping_);
      },
      [this](const Result<>& swept) {
        root_is_swept_ |= swept.has_value();
        sweep_timer_.start(std::clamp<Duration>(temporary_lifetime_ / 4, 50ms, 1h));
      });
}

Result<uint64_t> free_bytes_of(MountRecord& mount_record) {
  const Directory root = TRY(mount_record.open_root());
  struct statvfs status{};
  if (::fstatvfs(root.fd(), &status) != 0) return fail_errno("cannot examine the export's file system");
  return static_cast<uint64_t>(status.f_bavail) * status.f_frsize;
}

}  // namespace penstock::receive
