#include "send/source_calls.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <sstream>
#include <system_error>
#include <utility>

#include "base/detached.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "send/transfers/transfer.h"
#include "spool/api/outbox.h"

namespace penstock::send {
namespace {

/// A system call that takes this long is reported, and its put makes way for others.
constexpr Duration kSilence = std::chrono::seconds(5);
/// A file system with this many late batches gets no more, which bounds the threads that it can hold. With
/// fewer it may be only some files that hang, as when one server of many is down.
constexpr size_t kMaxLateBatches = 16;
/// A postponed put starts over. One that has sent this much keeps its place for as long as it can.
constexpr uint64_t kWorthKeepingBytes = 64 * kMiB;
constexpr int kMaxDoublings = 10;
/// Idle threads end after this long without a call.
constexpr Duration kLinger = std::chrono::seconds(2);
constexpr Duration kStopPatience = std::chrono::seconds(2);

/// Asks the kernel's table, since the file system itself would not answer.
std::string mount_point_of(uint64_t device) {
  const std::string number = fmt::format("{}:{}", major(device), minor(device));
  std::istringstream table(read_small_file("/proc/self/mountinfo", 16 * kMiB).value_or(""));
  for (std::string line; std::getline(table, line);) {
    std::string skipped;
    std::string listed;
    std::string point;
    std::istringstream(line) >> skipped >> skipped >> listed >> skipped >> point;
    if (listed == number) return printable(point);
  }
  return "device " + number;
}

/// Every user sees this, so it names no file.
std::string describe_silence(uint64_t device) {
  return fmt::format(
      "the source of a put does not answer. Check the file system at {}, or end that put. Other files go on.",
      mount_point_of(device));
}

uint64_t sent_bytes_of(const OperationTransfer* transfer) {
  return transfer->operation().progress->done_bytes;
}

}  // namespace

SourceCalls::SourceCalls(EventLoop& loop, Hooks hooks)
    : loop_(loop),
      hooks_(std::move(hooks)),
      gather_timer_(loop,
                    [this] {
                      for (auto& [device, calls] : std::exchange(gathered_, {})) start(std::move(calls));
                    }),
      review_timer_(loop, [this] { review(); }),
      linger_timer_(loop, [this] { idle_threads_.clear(); }) {
  const Lock lock(mailbox_->mutex);
  mailbox_->notify = [this] {
    loop_.post([this, is_running = is_running_] {
      if (*is_running) collect();
    });
  };
}

bool SourceCalls::admit(OperationTransfer& transfer) {
  size_t late_batches = 0;
  bool is_held_up = false;  // By a call of this attempt or an earlier one.
  for (const Batch& batch : batches_) {
    if (!batch.is_late || batch.device != transfer.source_device()) continue;
    ++late_batches;
    is_held_up |= batch.calls[batch.current].transfer->operation().id == transfer.operation().id;
  }
  if (!is_held_up && late_batches < kMaxLateBatches) return true;
  const auto silence = silent_.find(*transfer.source_device());
  if (silence != silent_.end() && sent_bytes_of(&transfer) == 0 && !is_in_call(transfer)) {
    transfer.postpone({ETIMEDOUT, silence->second});
  } else {
    waiting_.push_back(std::static_pointer_cast<OperationTransfer>(transfer.shared_from_this()));
  }
  return false;
}

bool SourceCalls::is_in_call(const OperationTransfer& transfer) const {
  return std::ranges::any_of(
      batches_, [&](const Batch& batch) { return batch.calls[batch.current].transfer.get() == &transfer; });
}

void SourceCalls::start_soon(Call call) {
  if (call.transfer->lane() != Lane::small) {
    std::vector<Call> alone;
    alone.push_back(std::move(call));
    start(std::move(alone));
    return;
  }
  gathered_[*call.transfer->source_device()].push_back(std::move(call));
  if (!gather_timer_.running()) gather_timer_.start(Duration(0));
}

void SourceCalls::start(std::vector<Call> calls) {
  const auto batch = batches_.emplace(batches_.end());
  batch->calls = std::move(calls);
  batch->device = *batch->calls.front().transfer->source_device();
  batch->last_answer = batch->started = loop_.now();
  if (const Result<> started = launch(batch); !started) {
    for (const Call& call : batch->calls) call.transfer->postpone(started.error());
    batches_.erase(batch);
  }
  if (!review_timer_.running()) review_timer_.start(kLate / 2);
}

Result<> SourceCalls::launch(Batches::iterator batch) {
  if (idle_threads_.empty()) idle_threads_.push_back(loop_.runtime().make_executor("source", 1));
  batch->thread = std::move(idle_threads_.front());
  idle_threads_.pop_front();
  try {
    batch->thread->submit([batch, &own = *batch, &runtime = loop_.runtime(), shared = mailbox_] {
      run(own, runtime);
      Mailbox& mailbox = *shared;
      const Lock lock(mailbox.mutex);
      mailbox.returned.push_back(batch);
      if (mailbox.notify && mailbox.returned.size() == 1) mailbox.notify();
      mailbox.arrived.notify_all();
    });
  } catch (const std::system_error& error) {
    return fail(EAGAIN, "cannot start a thread: {}. Raise the daemon's limit on tasks.", error.what());
  }
  return {};
}

void SourceCalls::run(Batch& batch, const Runtime& runtime) {
  const GoOn go_on = [&batch, &runtime] {
    batch.last_answer = runtime.now();
    return !batch.calls[batch.current].transfer->is_over();
  };
  for (size_t index = 0; index < batch.calls.size(); ++index) {
    batch.current = index;
    if (batch.calls[index].work && go_on()) batch.calls[index].work(go_on);
  }
}

void SourceCalls::collect() {
  Lock lock(mailbox_->mutex);
  const std::vector<Batches::iterator> returned = std::exchange(mailbox_->returned, {});
  lock.unlock();
  for (const auto batch : returned) {
    const std::vector<Call> calls = std::move(batch->calls);
    idle_threads_.push_back(std::move(batch->thread));
    batches_.erase(batch);
    for (const Call& call : calls) {
      if (call.done) call.done();
    }
  }
  linger_timer_.start(kLinger);
  release_waiting();
}

void SourceCalls::release_waiting() {
  for (const auto& transfer : std::exchange(waiting_, {})) {
    if (!transfer->is_over()) hooks_.enqueue(*transfer);
  }
  hooks_.wake();
}

void SourceCalls::review() {
  note_silent_devices();
  std::erase_if(postponed_, [](const auto& record) { return record.second.put.expired(); });
  std::vector<OperationTransfer*> hung;
  for (Batch& batch : batches_) {
    batch.is_late = loop_.now() - batch.started >= kLate;
    if (!has_run_out_of_patience(batch)) continue;
    for (const Call& call : batch.calls) hung.push_back(call.transfer.get());
  }
  // Those that wait only because their file system has too many late batches.
  for (const auto& transfer : waiting_) {
    if (silent_.contains(*transfer->source_device()) && !is_in_call(*transfer))
      hung.push_back(transfer.get());
  }
  // By id and not by address, so that a seed replays the order.
  std::ranges::sort(hung, {}, [](const OperationTransfer* put) { return put->operation().id; });
  std::vector<OperationTransfer*> kept;
  for (OperationTransfer* const transfer : hung) {
    if (transfer->is_over() || std::ranges::count(kept, transfer) > 0) continue;
    if (sent_bytes_of(transfer) >= kWorthKeepingBytes && !hooks_.is_yielding()) {
      kept.push_back(transfer);
    } else {
      postpone(*transfer);
    }
  }
  if (kept.size() >= spool::kMaxLargeOperationsOut) postpone(*std::ranges::min(kept, {}, sent_bytes_of));
  std::erase_if(waiting_, [](const auto& transfer) { return transfer->is_over(); });
  hooks_.wake();
  if (!batches_.empty()) review_timer_.start(kLate / 2);
}

void SourceCalls::note_silent_devices() {
  std::map<uint64_t, std::string> silent;
  std::string problem;
  for (const Batch& batch : batches_) {
    if (loop_.now() - batch.last_answer.load() < kSilence || silent.contains(batch.device)) continue;
    std::string& text = silent[batch.device];
    text = silent_[batch.device];
    if (text.empty()) {
      text = describe_silence(batch.device);
      log::warning("{}", text);
    }
    if (problem.empty()) problem = text;
  }
  if (silent.size() > 1) problem += fmt::format(" The log names {} more like it.", silent.size() - 1);
  silent_ = std::move(silent);
  const Lock lock(problem_mutex_);
  problem_ = std::move(problem);
}

bool SourceCalls::has_run_out_of_patience(const Batch& batch) const {
  if (!silent_.contains(batch.device)) return false;
  // Once a file system is known to hang, its other files are not given kSilence each.
  const auto record = postponed_.find(batch.calls[batch.current].transfer->operation().id);
  const int doublings = record == postponed_.end() ? 0 : std::min(record->second.count, kMaxDoublings);
  return loop_.now() - batch.last_answer.load() >= kLate * (1 << doublings);
}

void SourceCalls::postpone(OperationTransfer& transfer) {
  Postponements& record = postponed_[transfer.operation().id];
  record = {transfer.operation().progress, record.count + 1};
  transfer.postpone({ETIMEDOUT, silent_.at(*transfer.source_device())});
}

bool SourceCalls::stop() {
  *is_running_ = false;
  const Instant deadline = steady_time() + kStopPatience;  // Only real threads are worth waiting for.
  Lock lock(mailbox_->mutex);
  mailbox_->notify = {};
  while (mailbox_->returned.size() < batches_.size()) {
    if (!mailbox_->arrived.wait_until(mailbox_->mutex, deadline)) break;
  }
  if (batches_.empty()) return true;
  const std::vector<Batches::iterator> returned = std::exchange(mailbox_->returned, {});
  lock.unlock();
  for (const auto batch : returned) batches_.erase(batch);
  if (batches_.empty()) return true;
  keep_for_ever(std::make_shared<Batches>(std::exchange(batches_, {})));
  return false;
}

std::string SourceCalls::problem() const {
  const Lock lock(problem_mutex_);
  return problem_;
}

}  // namespace penstock::send
