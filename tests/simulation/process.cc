#include "process.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <utility>

#include "base/result.h"
#include "base/task.h"
#include "support/expect.h"

namespace penstock::simulation {

/// The calendar starts in the year 2100. The kernel stamps files by the real one, and so each of those times
/// compares with a simulated one in the same way in every run.
constexpr int64_t kCalendarStartNs = 4'102'444'800'000'000'000;

class Process::Threads final : public Executor {
 public:
  Threads(Process& process, size_t most) : process_(process), most_(most) {
    process_.executors_.push_back(this);
  }

  ~Threads() override {
    while (!process_.is_dead_ && !running_.empty()) run_first();
    std::erase(process_.executors_, this);
  }

  void submit(Task task) override {
    waiting_.push_back(std::move(task));
    start_waiting();
  }

  Instant next_end() const { return running_.empty() ? Instant::max() : running_.begin()->first; }

  void run_first() {
    const Task task = std::move(running_.begin()->second);
    running_.erase(running_.begin());
    start_waiting();
    task();
  }

 private:
  void start_waiting() {
    for (; !waiting_.empty() && running_.size() < most_; waiting_.pop_front()) {
      running_.emplace(process_.now() + process_.task_duration(), std::move(waiting_.front()));
    }
  }

  Process& process_;
  const size_t most_;
  std::deque<Task> waiting_;
  std::multimap<Instant, Task> running_;  ///< By the time at which each ends.
};

Process::Process(const Story& story, Chance& chance)
    : story_(story), chance_(chance), loop_(testing::must(EventLoop::create(*this))) {}

Process::~Process() {
  loop_.reset();  // What is posted to it may own an executor.
  CHECK(executors_.empty());
}

int64_t Process::wall_ns() const { return kCalendarStartNs + Duration(now().time_since_epoch()).count(); }

std::unique_ptr<Executor> Process::make_executor(std::string /*name*/, size_t most_threads) {
  return std::make_unique<Threads>(*this, most_threads);
}

std::string Process::random_bytes(size_t count) {
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(chance_.any());
  return bytes;
}

Duration Process::task_duration() {
  using namespace std::chrono_literals;
  if (chance_.one_in(40)) return chance_.between(2ms, 1s);
  return chance_.between(10us, 2ms);
}

Process::Threads* Process::soonest() const {
  const auto found = std::ranges::min_element(executors_, {}, &Threads::next_end);
  return found == executors_.end() || (*found)->next_end() == Instant::max() ? nullptr : *found;
}

bool Process::has_tasks() const { return soonest() != nullptr; }

Instant Process::next_task() const {
  const Threads* const threads = are_threads_stopped ? nullptr : soonest();
  return threads == nullptr ? Instant::max() : threads->next_end();
}

bool Process::run_task() {
  if (next_task() > now()) return false;
  soonest()->run_first();
  return true;
}

void Process::run_loop() {
  if (!is_loop_stopped) loop_->run_once(Duration(0));
}

void Process::finish_tasks() {
  while (Threads* const threads = soonest()) threads->run_first();
}

}  // namespace penstock::simulation
