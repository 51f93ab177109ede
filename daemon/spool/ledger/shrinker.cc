#include "spool/ledger/shrinker.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace penstock::spool {
namespace {

constexpr Duration kLookInterval = std::chrono::milliseconds(500);
constexpr Duration kRetryInterval = std::chrono::seconds(5);
/// Each takes some microseconds.
constexpr int kPagesPerSlice = 256;
/// A rewrite is not done in slices, so a ledger that needs one waits until it is this small.
constexpr int64_t kMostPagesToRewrite = 4096;

/// It begins at an eighth. But SQLite searches its list of free pages for each that it gives back, so that
/// list must not get long.
bool is_worth_shrinking(LedgerFile::Pages pages) {
  constexpr int64_t kFewestFreePages = 128;
  constexpr int64_t kMostFreePages = 8192;
  return pages.free >= std::clamp(pages.used / 8, kFewestFreePages, kMostFreePages);
}

}  // namespace

void Shrinker::advance() {
  const Instant now = runtime_.now();
  const uint64_t commits = file_.commits();
  if (phase_ == Phase::idle && commits == commits_seen_) return;
  if (now >= next_step_) {
    const Result<> taken = take_step(std::exchange(commits_seen_, commits) == commits);
    const std::string failure = taken ? "" : taken.error().message;
    if (std::exchange(last_failure_, failure) != failure && !taken) log::warning("{}", failure);
    next_step_ = now + (!taken ? kRetryInterval : phase_ == Phase::shrinking ? Duration() : kLookInterval);
    if (phase_ == Phase::idle) return;
  }
  alarm_.ring_within(next_step_ - now);
}

Result<> Shrinker::take_step(bool is_quiet) {
  if (phase_ == Phase::awaiting_quiet && is_quiet) {
    TRY(file_.cut_log(mutex_));
    phase_ = Phase::idle;
    return {};
  }
  const SpoolLock lock(mutex_);
  const LedgerFile::Pages pages = TRY(file_.count_pages());
  if (phase_ != Phase::shrinking && !is_worth_shrinking(pages)) return {};
  if (!file_.can_shrink() && pages.used > kMostPagesToRewrite) return {};
  phase_ = Phase::shrinking;
  TRY(file_.shrink(kPagesPerSlice));
  if (pages.free <= kPagesPerSlice) phase_ = Phase::awaiting_quiet;
  return {};
}

}  // namespace penstock::spool
