#include "app/supervisor.h"

#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "app/daemon.h"
#include "app/service_manager.h"
#include "base/clock.h"
#include "base/event_loop.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace penstock {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 1s;
constexpr Duration kDrainTick = 20ms;
/// What systemd is asked to allow beyond the drain, for the last syncs.
constexpr Duration kStopMargin = 60s;

/// The threads that start later inherit the mask, so the signals arrive only through the descriptor.
Result<Fd> capture_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Fd fd(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd) return fail_errno("cannot watch for signals");
  return fd;
}

/// node_exporter must never see half a file, and ignores names that do not end in ".prom".
Result<> replace_file(const std::string& path, std::string_view content) {
  const std::string temporary = path + ".new";
  ::unlink(temporary.c_str());
  Fd file = TRY(open_path(temporary, O_WRONLY | O_CREAT | O_EXCL, 0644));
  TRY(write_at(file.get(), bytes_of(content), 0));
  TRY(file.close());
  if (std::rename(temporary.c_str(), path.c_str()) != 0)
    return fail_errno("cannot replace {}", printable(path));
  return {};
}

class Supervisor {
 public:
  Supervisor(EventLoop& loop, Fd signals) : loop_(loop), signals_(std::move(signals)) {}

  Result<> run(config::Config config) {
    const auto watch =
        TRY(Watch::create(loop_, signals_.get(), EPOLLIN, [this](uint32_t) { take_signals(); }));
    daemon_ = TRY(Daemon::start(std::move(config), [this](std::string path) {
      loop_.post([this, path = std::move(path)] { stop(printable(path) + " was unmounted"); });
    }));
    log::info("penstockd {} is ready at {}", PENSTOCK_VERSION, printable(daemon_->config().socket));
    has_manager_ = notify_service_manager("READY=1");
    tick();
    loop_.run();
    daemon_->report_leftovers();
    return {};
  }

 private:
  void take_signals() {
    signalfd_siginfo signal{};
    while (::read(signals_.get(), &signal, sizeof signal) == sizeof signal) {
      if (signal.ssi_signo == SIGHUP) {
        reload();
      } else if (daemon_->draining()) {
        log::info("asked again to stop: ending the drain");
        loop_.stop();
      } else {
        stop(signal.ssi_signo == SIGINT ? "SIGINT" : "SIGTERM");
      }
    }
  }

  void reload() {
    if (daemon_->draining()) return;
    const auto now = std::chrono::duration_cast<std::chrono::microseconds>(loop_.now().time_since_epoch());
    notify_service_manager(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now.count()));
    daemon_->reload();
    notify_service_manager("READY=1");
  }

  void stop(const std::string& reason) {
    if (daemon_->draining()) return;
    const Duration timeout = daemon_->config().drain_timeout;
    log::info("stopping ({})", reason);
    notify_service_manager(fmt::format("STOPPING=1\nEXTEND_TIMEOUT_USEC={}", (timeout + kStopMargin) / 1us));
    daemon_->begin_drain();
    drain_deadline_ = loop_.now() + timeout;
    drain();
  }

  void drain() {
    if (daemon_->drained() || loop_.now() >= drain_deadline_) {
      loop_.stop();
      return;
    }
    drain_timer_.start(kDrainTick);
  }

  void tick() {
    daemon_->sample();
    // A restart cures no frozen disk, and would cost the files that are open.
    if (!daemon_->is_deadlocked()) notify_service_manager("WATCHDOG=1");
    if (has_manager_) status_notice_.start();
    const config::Config& config = daemon_->config();
    if (!config.metrics_file.empty() && loop_.now() >= next_metrics_ && !writing_metrics_.exchange(true)) {
      next_metrics_ = loop_.now() + config.metrics_interval;
      metrics_writer_.submit([this] { write_metrics(); });
    }
    tick_timer_.start(kTick);
  }

  /// Off the loop: a full or hanging disk there must not look like a hanging daemon.
  void write_metrics() {
    const Result<> written =
        replace_file(daemon_->config().metrics_file, control::metrics_text(daemon_->snapshot(own_caller())));
    daemon_->set_problem("metrics", written
                                        ? ""
                                        : fmt::format("the metrics are not written: {}. Fix that, or change "
                                                      "`metrics_file`.",
                                                      written.error().message));
    writing_metrics_ = false;
  }

  EventLoop& loop_;
  const Fd signals_;
  std::unique_ptr<Daemon> daemon_;
  Timer tick_timer_{loop_, [this] { tick(); }};
  Timer drain_timer_{loop_, [this] { drain(); }};
  Instant drain_deadline_;
  Instant next_metrics_;
  bool has_manager_ = false;
  std::atomic<bool> writing_metrics_ = false;
  ThreadPool metrics_writer_{"metrics", 1};
  Probe status_notice_{
      "status",
      [this] { notify_service_manager("STATUS=" + control::status_line(daemon_->snapshot(own_caller()))); }};
};

}  // namespace

Result<> supervise(config::Config config) {
  Fd signals = TRY(capture_signals());
  protocol::raise_descriptor_limit();
  ::umask(022);  // Users must be able to reach the socket, whatever the shell had. Private files say so.
  log::set_level(config.log_level);
  const std::unique_ptr<EventLoop> loop = TRY(EventLoop::create());
  return Supervisor(*loop, std::move(signals)).run(std::move(config));
}

}  // namespace penstock
