#include "spool/api/spool.h"

#include <sys/file.h>

#include <thread>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "spool/admin/admin_service.h"
#include "spool/api/file_system.h"
#include "spool/dispatch/dispatcher.h"
#include "spool/recovery/orphans.h"
#include "spool/recovery/recovery.h"

namespace penstock::spool {
namespace {

/// A daemon that was just killed keeps its lock until its last disk operation ends.
constexpr int kLockAttempts = 20;
constexpr auto kLockRetry = std::chrono::milliseconds(50);

Result<Fd> lock_directory(const std::string& directory) {
  Fd lock = TRY(open_path(join_path(directory, "lock"), O_RDWR | O_CREAT, 0600));
  for (int attempt = 1; ::flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock the spool {}", printable(directory));
    if (attempt == kLockAttempts) {
      return fail(EBUSY,
                  "the spool {} is in use by another penstockd. Stop that one, or give this mount a spool of "
                  "its own.",
                  printable(directory));
    }
    std::this_thread::sleep_for(kLockRetry);
  }
  return lock;
}

class OpenSpool final : public Spool {
 public:
  OpenSpool(Fd lock, std::unique_ptr<Core> core, const Recovered& recovered)
      : lock_(std::move(lock)),
        core_(std::move(core)),
        courier_(*core_, recovered.meta),
        file_system_(*core_),
        desk_(*core_) {
    core_->notify_sender = [this] { courier_.notify(); };
    pump_.emplace(*core_, courier_);
    if (recovered.orphans_are_garbage)
      sweeper_ = std::jthread([this](std::stop_token stop) { sweep_orphans(*core_, stop); });
  }

  ~OpenSpool() override {
    sweeper_ = {};
    pump_.reset();
    if (const Result<> stopped = record_clean_stop(*core_); !stopped)
      log::error("{}", stopped.error().message);
  }

  FileSystem& file_system() override { return file_system_; }
  Outbox& outbox() override { return courier_; }
  Admin& admin() override { return desk_; }

 private:
  const Fd lock_;
  const std::unique_ptr<Core> core_;
  SenderMailbox courier_;
  FileSystem file_system_;
  AdminService desk_;
  std::optional<Dispatcher> pump_;
  std::jthread sweeper_;
};

}  // namespace

Result<> Spool::check(const Options& options) {
  return Ledger::inspect(options.directory, [&](Rows& rows) { return check_destination(rows, options); });
}

Result<std::unique_ptr<Spool>> Spool::open(Options options) {
  const std::string data_path = join_path(options.directory, "data");
  TRY(make_directories(options.directory, 0700));
  Fd lock = TRY(lock_directory(options.directory));
  TRY(make_directories(data_path, 0700));
  Fd data = TRY(open_path(data_path, O_RDONLY | O_DIRECTORY));
  std::unique_ptr<Ledger> ledger = TRY(Ledger::open(options.directory));
  const Meta meta = TRY(read_meta(*ledger, options));
  auto core = std::make_unique<Core>(std::move(options), std::move(ledger), std::move(data), meta);
  const Recovered recovered = TRY(recover(*core, meta));
  return std::make_unique<OpenSpool>(std::move(lock), std::move(core), recovered);
}

}  // namespace penstock::spool
