#include "receive/export.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/capabilities.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/log.h"
#include "base/path.h"
#include "base/result.h"
#include "base/text.h"
#include "disk/engine.h"
#include "receive/export/directory.h"
#include "receive/export/export_binding.h"
#include "receive/export/export_options.h"
#include "receive/export/guard.h"
#include "receive/export/identity.h"
#include "receive/export/mount_record.h"
#include "receive/export/partial_file.h"
#include "receive/export/storage.h"
#include "receive/export/temporary_sweeper.h"
#include "receive/options.h"
#include "receive/stats.h"
#include "receive/status.h"
#include "wire/messages.h"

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
                                               Stats& stats, std::unique_ptr<disk::Engine> engine) {
  const ExportOptions& options = all.exports[index];
  if (options.owners == Owners::preserve) TRY(Identity::probe(loop.runtime()));
  std::unique_ptr<TemporarySweeper> sweeper = TRY(TemporarySweeper::open(all.state_directory, options));
  std::shared_ptr<MountRecord> mount_record =
      TRY(MountRecord::open(all.state_directory, options, loop.runtime()));
  return std::unique_ptr<Export>(
      new Export(loop, all, index, stats, std::move(sweeper), std::move(mount_record), std::move(engine)));
}

Export::Export(EventLoop& loop, const Options& all, size_t index, Stats& stats,
               std::unique_ptr<TemporarySweeper> sweeper, std::shared_ptr<MountRecord> mount_record,
               std::unique_ptr<disk::Engine> engine)
    : loop_(loop),
      options_(all.exports[index]),
      temporary_lifetime_(all.temporary_lifetime),
      index_(index),
      stats_(stats),
      sweeper_(std::move(sweeper)),
      mount_record_(std::move(mount_record)),
      watch_timer_(loop, [this] { watch(); }),
      care_timer_(loop, [this] { look_after(); }),
      sweep_timer_(loop, [this] { sweep(); }),
      pools_(std::in_place, loop, std::move(engine), all.commit_threads) {
  stats_.update([&](ReceiverStatus& status) { status.exports.push_back({options_.name, options_.path}); });
  watch_timer_.start(1s);
  care_timer_.start(0s);
  sweep_timer_.start(0s);
}

void Export::stop() {
  stopping_ = true;
  watch_timer_.cancel();
  care_timer_.cancel();
  sweep_timer_.cancel();
  pools_.reset();
}

std::unique_ptr<ExportBinding> Export::bind(const wire::Hello& hello) {
  return std::make_unique<ExportBinding>(
      loop_.runtime(), options_, syncs_, *sweeper_, to_hex(hello.writer_id),
      to_hex(hello.spool_id.size() == wire::kSpoolIdBytes ? hello.spool_id : hello.writer_id),
      hello.subdirectory, printable(hello.node.substr(0, kMaxNameBytes)),
      hello.capabilities.shared_with(Capabilities::own()), mount_record_, hello.has_standby);
}

Result<Guard> Export::witness(const ExportBinding& binding) {
  return keep_witness(binding, complained_of_guards_);
}

void Export::park(std::string temporary_name, std::unique_ptr<PartialFile> file) {
  parked_.push_back({std::move(temporary_name), std::move(file), loop_.now()});
  if (parked_.size() > kMaxParked) evict_oldest();
}

std::unique_ptr<PartialFile> Export::unpark(const std::string& temporary_name) {
  const auto found = std::ranges::find(parked_, temporary_name, &Parked::temporary_name);
  if (found == parked_.end()) return nullptr;
  std::unique_ptr<PartialFile> file = std::move(found->file);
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
  writing().run([this] { return look(); },
                [this](Result<ExportState> state) {
                  last_look_ = std::move(state);
                  report();
                  care_timer_.start(kCareInterval);
                });
}

void Export::look_again() {
  if (care_timer_.running()) care_timer_.start(0s);
}

void Export::watch() {
  watch_timer_.start(1s);
  const bool is_stalled = pools_->tick();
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
  stats_.update([&](ReceiverStatus& status) {
    ExportStatus& own = status.exports[index_];
    own.free_bytes = last_look_ ? std::optional(last_look_->free_bytes) : std::nullopt;
    own.problem = last_look_ ? "" : last_look_.error().message;
    if (!stall_.empty()) own.problem = "it is stalled: " + stall_;
  });
}

void Export::sweep() {
  reading().run(
      [this, root_is_swept = root_is_swept_]() -> Result<> {
        const Directory root = TRY(mount_record_->open_root());
        sweeper_->sweep(root, temporary_lifetime_, stopping_);
        // Neither a guard's removal nor the sweeper's record is synced, so a power cut can bring back a guard
        // that is on no record. Later sweeps list the root only if it is marked.
        if (root_is_swept) return {};
        return remove_idle_guards(root, stopping_);
      },
      [this](const Result<>& swept) {
        root_is_swept_ |= swept.has_value();
        sweep_timer_.start(std::clamp<Duration>(temporary_lifetime_ / 4, 50ms, 1h));
      });
}

Result<ExportState> Export::look(std::string_view subdirectory) const {
  Directory root = TRY(mount_record_->open_root());
  struct statvfs status{};
  if (::fstatvfs(root.fd(), &status) != 0) return fail_errno("cannot examine the export's file system");
  const Anchor anchor = Anchor::find(std::move(root), subdirectory);
  std::string storage_id = TRY(derive_storage_id(anchor, options_.path));
  return ExportState{static_cast<uint64_t>(status.f_bavail) * status.f_frsize, std::move(storage_id),
                     anchor.directory.id(), file_system_of(anchor.directory.fd())};
}

}  // namespace penstock::receive
