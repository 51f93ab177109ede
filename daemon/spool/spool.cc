// Puts the parts of a spool together. Each is given what it uses, and comes after all of that.

#include "spool/api/spool.h"

#include <sys/file.h>

#include <optional>
#include <thread>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "spool/admin/admin_service.h"
#include "spool/admin/receipt_expiry.h"
#include "spool/content/joints.h"
#include "spool/content/live_files.h"
#include "spool/content/overflow.h"
#include "spool/dispatch/dispatcher.h"
#include "spool/ledger/shrinker.h"
#include "spool/mount/destination_names.h"
#include "spool/mount/file_calls.h"
#include "spool/mount/name_calls.h"
#include "spool/queue/node_states.h"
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

class AttachedSpool final : public Spool {
 public:
  AttachedSpool(EventLoop& loop, Options options, Fd lock, Fd data, std::unique_ptr<LedgerFile> ledger_file)
      : loop_(loop),
        options_(std::move(options)),
        directory_lock_(std::move(lock)),
        ledger_file_(std::move(ledger_file)),
        blobs_(options_, std::move(data), runtime_) {
    ledger_.set_deriver([this](Transaction& tx, const std::map<Id, TouchedNode>& touched)
                            REQUIRES(spool_lock) { derive_nodes(tx, retention_, touched); });
  }

  Result<> start() {
    const Recovery::Recovered recovered = TRY(recovery_.recover());
    mailbox_.emplace(recovered.meta, runtime_, alarm_, sender_, inquiries_, blobs_, packs_);
    const auto is_rescheduling = [this]() REQUIRES(spool_lock) { return name_calls_.is_rescheduling(); };
    const auto await_joint = [this](const Step& upload)
                                 REQUIRES(spool_lock) { return joints_.await(upload); };
    TRY(live_files_.recover());
    chores_.emplace(ledger_, alarm_, std::vector<Chore*>{&overflow_, &joints_, &live_files_});
    dispatcher_.emplace(Dispatcher::Parts{
        options_,  alarm_,    *ledger_file_,   ledger_,     tree_,       planner_,  removed_,
        barriers_, removals_, is_rescheduling, account_,    rounds_,     sender_,   in_flight_,
        calls_,    side_,     streams_,        kept_files_, await_joint, outcomes_, *mailbox_});
    alarm_.on_ring([this] {
      dispatcher_->run_round();
      chores_->start_due();
      shrinker_.advance();
    });
    alarm_.ring_now();
    if (recovered.orphans_are_garbage) sweeper_.emplace(options_, ledger_, blobs_, packs_);
    if (options_.receipt_lifetime) expiry_.emplace(loop_, old_names_, *options_.receipt_lifetime);
    return {};
  }

  ~AttachedSpool() override {
    if (!dispatcher_) return;
    expiry_.reset();
    sweeper_.reset();
    chores_.reset();
    dispatcher_.reset();
    if (const Result<> stopped = recovery_.record_clean_stop(); !stopped)
      log::error("{}", stopped.error().message);
  }

  FileSystem& file_system() override {
    if (options_.shows_destination) return destination_names_;
    return name_calls_;
  }
  Outbox& outbox() override { return *mailbox_; }
  Admin& admin() override { return admin_; }
  void set_limit(uint64_t bytes) override { account_.set_limit(bytes); }
  Result<> check_destination(const std::string& destination) override {
    return destination_.check(destination);
  }
  Result<> set_destination(const std::string& destination) override {
    return destination_.change(destination);
  }

 private:
  EventLoop& loop_;
  Runtime& runtime_ = loop_.runtime();
  const Options options_;
  const Fd directory_lock_;

  const std::unique_ptr<LedgerFile> ledger_file_;
  SpoolMutex mutex_;
  Alarm alarm_{loop_};
  Ledger ledger_{*ledger_file_, mutex_, alarm_, runtime_};
  Shrinker shrinker_{*ledger_file_, mutex_, alarm_, runtime_};

  Tree tree_{options_};
  KernelView kernel_{mutex_};

  Blobs blobs_;
  Packs packs_{blobs_, ledger_.ids(), runtime_};
  SpaceAccount account_{options_, blobs_, packs_, mutex_, alarm_};
  Retention retention_{account_};

  Planner planner_{options_, tree_};
  Withdrawal withdrawal_{planner_};
  Disposal disposal_{tree_, kernel_, planner_, withdrawal_};
  const std::function<void(Id)> cancel_ = [this](Id step) REQUIRES(spool_lock) { in_flight_.cancel(step); };
  RemovedNames removed_{tree_, planner_, withdrawal_, cancel_};
  RenamePlanner renames_{options_, tree_, planner_, withdrawal_, removed_};

  const ClosingFiles closing_files_ = [this]() REQUIRES(spool_lock) { return open_files_.closing(); };
  Barriers barriers_{{options_, tree_, planner_, withdrawal_, removed_, closing_files_, cancel_}};
  RemovalOrder removals_{options_, tree_, closing_files_};

  Rounds rounds_;
  SenderState sender_{alarm_, ledger_file_->meta_at_start().paused};
  InFlight in_flight_{sender_, runtime_};
  Inquiries inquiries_{options_, runtime_, ledger_.ids(), sender_};
  HoldUps hold_ups_{sender_, in_flight_};
  RemoteCalls calls_{disposal_, kernel_, in_flight_};
  SideOperations side_{ledger_, alarm_};
  Streams streams_{
      {ledger_, alarm_, tree_, planner_, blobs_, account_, sender_, in_flight_, side_, options_.sums}};
  KeptFiles kept_files_{{ledger_, alarm_, planner_, sender_, calls_, side_,
                         [this](Id version)
                             REQUIRES(spool_lock) { return streams_.is_moving_out(version); }}};
  Outcomes outcomes_{tree_, withdrawal_, disposal_, removed_, sender_, in_flight_, calls_};

  OpenFiles open_files_;
  CallWaiter waiter_{options_, ledger_, in_flight_};
  Pressure pressure_{alarm_, account_, in_flight_};
  Space space_{
      {options_, ledger_, account_, removed_, rounds_, sender_, open_files_, waiter_, streams_, pressure_}};
  Loader loader_{ledger_, tree_, blobs_, packs_, disposal_};
  RemoteBlocks remote_blocks_{{ledger_, tree_, planner_, sender_, in_flight_, side_, waiter_}};
  const BlockMover::Parts mover_{ledger_, blobs_, disposal_, space_, remote_blocks_};
  Handles handles_{open_files_,
                   waiter_,
                   {ledger_, tree_, blobs_, packs_, account_, retention_, planner_, streams_, open_files_,
                    space_, loader_, mover_}};
  Overflow overflow_{{ledger_, blobs_, account_, retention_, streams_, open_files_, pressure_, space_,
                      loader_, handles_, mover_}};
  Joints joints_{ledger_, handles_, mover_};
  LiveFiles live_files_{{options_, ledger_, alarm_, tree_, open_files_, handles_}};

  ForeignNodes foreign_{ledger_.ids(), kernel_, open_files_};
  Overlay overlay_{{options_, tree_, open_files_, foreign_}};
  Creations creations_{runtime_};
  LinkCounts link_counts_;
  const Lookups::Parts view_{ledger_, waiter_, inquiries_, foreign_, overlay_, creations_, link_counts_};
  Lookups lookups_{view_};
  RemoteFiles remote_files_{{ledger_, tree_, inquiries_, remote_blocks_, foreign_, overlay_}};

  Reporter reporter_{{tree_, barriers_, removals_, open_files_, sender_, in_flight_}};
  DiscardLog discards_;
  const DeliveryWait::Parts waits_{ledger_,
                                   rounds_,
                                   in_flight_,
                                   discards_,
                                   {tree_, open_files_, sender_, hold_ups_, reporter_, kept_files_}};
  FileCommands commands_{{options_, ledger_, tree_, kernel_, planner_, withdrawal_, disposal_, barriers_,
                          open_files_, handles_, reporter_, discards_}};
  NameClaims claims_{ledger_};
  const OldNames::Parts old_names_{ledger_, tree_, kernel_, disposal_, commands_, claims_};
  AdminService admin_{
      {ledger_,
       alarm_,
       tree_,
       kernel_,
       rounds_,
       sender_,
       reporter_,
       commands_,
       {options_, ledger_, blobs_, account_, sender_, inquiries_, in_flight_, open_files_, reporter_},
       waits_,
       {options_, ledger_, tree_, planner_, sender_, hold_ups_, calls_, open_files_, reporter_, overlay_},
       claims_,
       old_names_,
       {options_, view_, open_files_, lookups_, remote_files_},
       {options_, ledger_, overlay_, sender_, inquiries_}}};

  FileCalls file_calls_{{options_, ledger_, tree_, kernel_, blobs_, account_, planner_, space_,
                         remote_blocks_, open_files_, waiter_, handles_, waits_}};
  NameCalls name_calls_{{options_, ledger_, tree_, kernel_, account_, planner_, renames_, open_files_,
                         handles_, kept_files_, file_calls_}};
  DestinationFiles destination_files_{{ledger_, kernel_, handles_, foreign_, overlay_, creations_,
                                       link_counts_, lookups_, remote_files_, file_calls_}};
  DestinationNames destination_names_{{view_, tree_, kernel_, planner_, open_files_, lookups_, remote_files_,
                                       destination_files_, name_calls_}};

  Destination destination_{options_.directory, *ledger_file_, ledger_};
  Recovery recovery_{{options_, *ledger_file_, ledger_, tree_, blobs_, packs_, account_, planner_, disposal_,
                      calls_, destination_}};
  // These begin once it is recovered.
  std::optional<SenderMailbox> mailbox_;
  std::optional<Dispatcher> dispatcher_;
  std::optional<Chores> chores_;
  std::optional<OrphanSweeper> sweeper_;
  std::optional<ReceiptExpiry> expiry_;
};

/// A spool on a loop and a thread of its own.
class ThreadedSpool final : public Spool {
 public:
  ThreadedSpool(std::unique_ptr<EventLoop> loop, std::unique_ptr<Spool> spool)
      : loop_(std::move(loop)), spool_(std::move(spool)), thread_([this] {
          name_this_thread("dispatcher");
          loop_->run();
        }) {}

  ~ThreadedSpool() override {
    loop_->stop();
    thread_.join();
  }

  FileSystem& file_system() override { return spool_->file_system(); }
  Outbox& outbox() override { return spool_->outbox(); }
  Admin& admin() override { return spool_->admin(); }
  void set_limit(uint64_t bytes) override { spool_->set_limit(bytes); }
  Result<> check_destination(const std::string& destination) override {
    return spool_->check_destination(destination);
  }
  Result<> set_destination(const std::string& destination) override {
    return spool_->set_destination(destination);
  }

 private:
  const std::unique_ptr<EventLoop> loop_;
  const std::unique_ptr<Spool> spool_;
  std::thread thread_;
};

}  // namespace

Result<> Spool::check(const Options& options) {
  return Destination::check_closed(options.directory, options.destination);
}

Result<std::unique_ptr<Spool>> Spool::attach(EventLoop& loop, Options options) {
  const std::string data_path = join_path(options.directory, "data");
  TRY(make_directories(options.directory, 0700));
  Fd lock = TRY(lock_directory(options.directory));
  TRY(make_directories(data_path, 0700));
  Fd data = TRY(open_path(data_path, O_RDONLY | O_DIRECTORY));
  std::unique_ptr<LedgerFile> ledger_file = TRY(LedgerFile::open(options.directory, loop.runtime()));
  auto spool = std::make_unique<AttachedSpool>(loop, std::move(options), std::move(lock), std::move(data),
                                               std::move(ledger_file));
  TRY(spool->start());
  return spool;
}

Result<std::unique_ptr<Spool>> Spool::open(Options options) {
  std::unique_ptr<EventLoop> loop = TRY(EventLoop::create());
  std::unique_ptr<Spool> spool = TRY(attach(*loop, std::move(options)));
  return std::make_unique<ThreadedSpool>(std::move(loop), std::move(spool));
}

}  // namespace penstock::spool
