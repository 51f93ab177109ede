#include "base/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <span>

namespace penstock {
namespace {

constexpr uint64_t kWakeupKey = 0;

}  // namespace

Result<std::unique_ptr<EventLoop>> EventLoop::create(Runtime& runtime) {
  Fd epoll(::epoll_create1(EPOLL_CLOEXEC));
  Fd wakeup(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event{.events = EPOLLIN, .data = {.u64 = kWakeupKey}};
  if (!epoll || !wakeup || ::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, wakeup.get(), &event) != 0) {
    return fail_errno("cannot create an event loop");
  }
  return std::unique_ptr<EventLoop>(new EventLoop(runtime, std::move(epoll), std::move(wakeup)));
}

EventLoop::EventLoop(Runtime& runtime, Fd epoll, Fd wakeup)
    : runtime_(runtime), epoll_(std::move(epoll)), wakeup_(std::move(wakeup)) {}

void EventLoop::post(Task task) {
  const Lock lock(posted_mutex_);
  if (posted_.empty()) ::eventfd_write(wakeup_.get(), 1);
  posted_.push_back(std::move(task));
}

void EventLoop::run() {
  while (!stopped_) run_once(std::chrono::hours(1));
}

void EventLoop::stop() {
  stopped_ = true;
  ::eventfd_write(wakeup_.get(), 1);
}

void EventLoop::run_once(Duration longest) {
  if (!timers_.empty()) longest = std::clamp(timers_.begin()->first.first - now(), Duration(0), longest);
  const auto timeout_ms = std::chrono::ceil<std::chrono::milliseconds>(longest).count();
  std::array<epoll_event, 64> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(timeout_ms));
  CHECK(count >= 0 || errno == EINTR);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const uint64_t key = event.data.u64;
    if (key == kWakeupKey) {
      run_posted();
    } else if (const auto watch = watches_.find(key); watch != watches_.end()) {
      const Watch::Handler handler = watch->second->handler_;  // The call may destroy the watch.
      handler(event.events);
    }
  }
  run_timers();
}

void EventLoop::run_timers() {
  // Timers started by these callbacks wait for the next round, so descriptors are never starved.
  const TimerKey horizon{now(), next_key_};
  while (!timers_.empty() && timers_.begin()->first < horizon) {
    Timer& timer = *timers_.begin()->second;
    timer.cancel();
    const std::function<void()> callback = timer.callback_;  // The call may destroy the timer.
    callback();
  }
}

void EventLoop::run_posted() {
  std::vector<Task> tasks;
  {
    const Lock lock(posted_mutex_);
    eventfd_t ignored = 0;
    ::eventfd_read(wakeup_.get(), &ignored);
    tasks.swap(posted_);
  }
  for (Task& task : tasks) std::exchange(task, {})();
}

void Timer::start(Duration delay) {
  cancel();
  key_ = {loop_.now() + delay, loop_.next_key_++};
  loop_.timers_.emplace(*key_, this);
}

void Timer::cancel() {
  if (key_) loop_.timers_.erase(*key_);
  key_.reset();
}

Result<std::unique_ptr<Watch>> Watch::create(EventLoop& loop, int fd, uint32_t events, Handler handler) {
  std::unique_ptr<Watch> watch(new Watch(loop, fd, events, std::move(handler)));
  if (!watch->control(EPOLL_CTL_ADD)) return fail_errno("cannot watch a descriptor");
  loop.watches_.emplace(watch->key_, watch.get());
  return watch;
}

Watch::Watch(EventLoop& loop, int fd, uint32_t events, Handler handler)
    : loop_(loop), fd_(fd), events_(events), key_(loop.next_key_++), handler_(std::move(handler)) {}

Watch::~Watch() {
  if (loop_.watches_.erase(key_) > 0) control(EPOLL_CTL_DEL);
}

void Watch::set_events(uint32_t events) {
  if (std::exchange(events_, events) != events) CHECK(control(EPOLL_CTL_MOD));
}

bool Watch::control(int operation) const {
  epoll_event event{.events = events_, .data = {.u64 = key_}};
  return ::epoll_ctl(loop_.epoll_.get(), operation, fd_, &event) == 0;
}

}  // namespace penstock
