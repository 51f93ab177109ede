#include "fuse/mount.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/text.h"
#include "fuse/mount_point.h"
#include "fuse/paths_in_use.h"
#include "fuse/request.h"

namespace penstock::fuse {
namespace {

constexpr auto kKernelPatience = std::chrono::seconds(60);

void initialise(void* data, fuse_conn_info* connection) {
  connection->max_write = kMaxWriteBytes;
  // A release is a background request. With no other kind, and room for very many, each enters the kernel's
  // queue at once, which is what lets await_closes() queue up behind them all.
  connection->want &= ~unsigned{FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_HANDLE_KILLPRIV |
                                FUSE_CAP_AUTO_INVAL_DATA};
  // A default ACL at the destination takes the place of the umask, so the spool must know the mode without
  // it.
  connection->want |= FUSE_CAP_DONT_MASK;
  // For file handles: the kernel asks for a node that it has forgotten by looking up "." in it.
  connection->want |= FUSE_CAP_EXPORT_SUPPORT;
  connection->max_background = UINT16_MAX;
  connection->congestion_threshold = UINT16_MAX;
  auto& state = *static_cast<MountState*>(data);
  const Lock lock(state.mutex);
  state.initialised = true;
  state.signalled.notify_all();
}

void note_echo(fuse_req_t req, void* /*cookie*/, fuse_ino_t /*node*/, off_t /*offset*/,
               fuse_bufvec* /*data*/) {
  MountState& state = Request(req).state();
  fuse_reply_none(req);
  const Lock lock(state.mutex);
  ++state.echoes_heard;
  state.signalled.notify_all();
}

void log_from_libfuse(fuse_log_level level, const char* format, va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line = text.data();
  log::write(level <= FUSE_LOG_WARNING ? log::Level::warning : log::Level::debug,
             printable_message(line.substr(0, line.find('\n'))));
}

/// For what the daemon does to open files of its own accord.
class OwnCall final : public spool::Call {
 public:
  User user() const override { return {}; }
  void step_aside() override {}
};

/// A command that is under way may keep it beyond the end of the mount.
class MountingKernel final : public spool::Kernel {
 public:
  MountingKernel(std::shared_ptr<KernelCache> cache, dev_t device)
      : cache_(std::move(cache)), device_(device) {}

  std::set<std::string> paths_in_use() override { return find_paths_in_use(device_); }
  void drop_name(spool::Id parent, const std::string& text) override { cache_->drop_name(parent, text); }

 private:
  const std::shared_ptr<KernelCache> cache_;
  const dev_t device_;
};

class KernelMount final : public Mount {
 public:
  KernelMount(spool::Spool& spool, MountOptions options)
      : options_(std::move(options)), state_(spool.file_system()) {}

  ~KernelMount() override {
    if (server_) {
      // Whatever this misses is still open below, and so is held.
      std::ignore = await_closes();
      state_.file_system.on_outside_change({});
      server_->end_waits();
      state_.cache->close();
      state_.file_system.set_kernel({});
      state_.file_system.on_progress({});
      server_->stop();
    }
    abandon_open_files();
    if (fuse_ == nullptr) return;
    fuse_session_unmount(fuse_);
    fuse_session_destroy(fuse_);
  }

  Result<> start() {
    const MountPoint point = TRY(MountPoint::prepare(options_.path));
    Fd wakeup(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!wakeup) return fail_errno("cannot make an eventfd");
    const bool mounted = mount();
    point.lock();
    hides_nothing_ = point.check_empty();  // Only now can no more arrive.
    if (!mounted) {
      return fail(EIO, "cannot mount {}. Check that fuse3 is installed and this user may open /dev/fuse{}.",
                  printable(options_.path),
                  options_.allow_other
                      ? ", and that /etc/fuse.conf has user_allow_other (or set allow_other = false)"
                      : "");
    }
    device_ = penstock_device_at(options_.path);
    state_.cache->open(fuse_);
    state_.file_system.set_kernel(std::make_shared<MountingKernel>(state_.cache, device_));
    Lock lock(state_.mutex);
    // The first request, INIT, needs this lock, so none can step aside before the server is known.
    state_.server = &server_.emplace(fuse_, std::move(wakeup), [this] { note_unmounted(); });
    const Instant deadline = steady_time() + kKernelPatience;
    while (!state_.initialised && steady_time() < deadline)
      state_.signalled.wait_until(state_.mutex, deadline);
    if (!state_.initialised) {
      return fail(ETIMEDOUT, "the kernel did not start the mount on {}", printable(options_.path));
    }
    lock.unlock();
    state_.file_system.on_progress([this] { server_->waiting_room().note_progress(); });
    // A negative offset drops only the attributes, which takes no lock that a waiting request could hold.
    state_.file_system.on_outside_change(
        [this](spool::Id node) { fuse_lowlevel_notify_inval_inode(fuse_, node, -1, 0); });
    return {};
  }

  Result<> await_closes() override {
    const Lock lock(state_.mutex);
    if (state_.unmounted) return check_none_stranded();
    if (!TRY(ask_for_echo())) return {};
    const uint64_t mine = ++state_.echoes_asked;
    const Instant deadline = steady_time() + kKernelPatience;
    while (!state_.unmounted && state_.echoes_heard < mine && steady_time() < deadline) {
      state_.signalled.wait_until(state_.mutex, deadline);
    }
    if (state_.unmounted) return check_none_stranded();
    if (state_.echoes_heard >= mine) return {};
    return fail(ETIMEDOUT, "the mount on {} is too busy to tell which files are closed. Try again.",
                printable(options_.path));
  }

  Result<> check_hides_nothing() const override { return hides_nothing_; }
  dev_t device() const override { return device_; }

 private:
  void abandon_open_files() {
    Lock lock(state_.mutex);
    const auto handles = std::exchange(state_.handles, {});
    const auto listings = std::exchange(state_.listings, {});
    lock.unlock();
    OwnCall call;
    for (const auto& [number, open] : handles) {
      state_.file_system.files().abandon(call, open.handle, "it was still open when the mount ended");
    }
  }

  /// An unmount discards the releases that were not yet read.
  Result<> check_none_stranded() const REQUIRES(state_.mutex) {
    if (std::ranges::none_of(state_.handles, [](const auto& open) { return open.second.writable; }))
      return {};
    return fail(ENOTCONN,
                "{} was unmounted before all its files were released, so those will be held. See `penstock "
                "status` after the next start.",
                printable(options_.path));
  }

  /// Asks the kernel for no bytes of an open file's cache. Its answer travels in the queue of requests,
  /// behind every release so far, and unlike a file opened in the mount it leaves no thread of ours waiting
  /// there. Returns false if no release can be pending: the kernel keeps a file until its release is
  /// answered.
  Result<bool> ask_for_echo() REQUIRES(state_.mutex) {
    for (const auto& [number, open] : state_.handles) {
      if (!open.writable) continue;
      const int error = -fuse_lowlevel_notify_retrieve(fuse_, open.node, 0, 0, nullptr);
      if (error == 0) return true;
      if (error != ENOENT) {
        return fail(error,
                    "cannot ask the kernel which files in {} are closed: {}. Check that it is still mounted.",
                    printable(options_.path), errno_text(error));
      }
    }
    return false;
  }

  bool mount() {
    fuse_set_log_func(log_from_libfuse);
    fuse_lowlevel_ops operations{};
    operations.init = initialise;
    operations.retrieve_reply = note_echo;
    add_name_operations(operations);
    add_file_operations(operations);
    std::string program = "penstockd";
    std::string flags = "-ofsname=penstock,subtype=penstock,default_permissions,noatime";
    if (options_.allow_other) flags += ",allow_other";
    std::array words = {program.data(), flags.data()};
    fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());
    fuse_ = fuse_session_new(&arguments, &operations, sizeof operations, &state_);
    fuse_opt_free_args(&arguments);
    return fuse_ != nullptr && fuse_session_mount(fuse_, options_.path.c_str()) == 0;
  }

  void note_unmounted() {
    {
      const Lock lock(state_.mutex);
      state_.unmounted = true;
      state_.signalled.notify_all();
    }
    if (options_.on_unmounted) options_.on_unmounted();
  }

  const MountOptions options_;
  MountState state_;
  fuse_session* fuse_ = nullptr;
  std::optional<Server> server_;
  Result<> hides_nothing_;
  dev_t device_ = 0;
};

}  // namespace

Result<std::unique_ptr<Mount>> Mount::open(spool::Spool& spool, MountOptions options) {
  auto mount = std::make_unique<KernelMount>(spool, std::move(options));
  TRY(mount->start());
  return mount;
}

}  // namespace penstock::fuse
