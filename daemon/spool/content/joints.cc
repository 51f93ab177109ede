#include "spool/content/joints.h"

#include <vector>

#include "spool/queue/queue.h"

namespace penstock::spool {
namespace {

constexpr size_t kJobsAtOnce = 16;

}  // namespace

Outcome Joints::await(const Step& upload) {
  if (auto failure = failures_.extract(upload.id)) {
    const Error& cause = failure.mapped();
    if (cause.code == EBADMSG || cause.code == ENODATA) return {Outcome::Kind::damaged, cause};
    return {Outcome::Kind::refused,
            {cause.code,
             fmt::format("it was appended to while the destination was out of reach, and the end of the "
                         "file there cannot be read now: {}. Put that file back, write this one again, or "
                         "`penstock discard` the change.",
                         cause.message)}};
  }
  std::shared_ptr<Job>& job = jobs_[upload.id];
  if (!job) job = std::make_shared<Job>(upload);
  return {Outcome::Kind::postponed, {0, ""}};
}

void Joints::run() {
  for (size_t waiting = 0, after = 0; waiting < kJobsAtOnce;) {
    SpoolLock lock(ledger_.mutex());
    const auto next = jobs_.upper_bound(after);
    if (next == jobs_.end()) return;
    after = next->first;
    const std::shared_ptr<Job> job = next->second;
    lock.unlock();
    const Result<> filled = handles_.with_file(job->call, job->upload.node, [&](const Handle& handle) {
      const LockedContent locked(job->call, handle.file);
      return BlockMover(mover_parts_, job->call, locked).fill_joint(job->upload.version);
    });
    if (must_wait(filled)) {
      ++waiting;
    } else {
      end(job->upload, filled);
    }
  }
}

void Joints::end(const Step& upload, const Result<>& result) {
  const SpoolLock lock(ledger_.mutex());
  jobs_.erase(upload.id);
  // If this cannot be recorded, its delay ends by itself.
  std::ignore = ledger_.transact_locked([&](Transaction& tx) REQUIRES(spool_lock) {
    if (!tx.steps.has(upload.id)) return;
    Queue::hasten(tx, upload.id);
    if (!result) failures_[upload.id] = result.error();
  });
}

}  // namespace penstock::spool
