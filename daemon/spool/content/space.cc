#include "spool/content/space.h"

#include <algorithm>

#include "spool/names/tree.h"
#include "spool/queue/planner.h"
#include "spool/queue/queue.h"
#include "spool/store/versions.h"

namespace penstock::spool {
namespace {

constexpr Duration kTrustOutlook = std::chrono::milliseconds(100);
/// 1,000 programs wait to write a small file each, and room for 200 comes free. The 201st finds the spool
/// full of open files, which no delivery can free; but the 200 are about to close theirs.
constexpr Duration kTimeToClose = std::chrono::seconds(3);
/// Room for the two blocks that one write can touch, and as much for those that cannot leave.
constexpr uint64_t kLeastOverflowingBytes = 4 * kBlockBytes;

/// For as many files as fit into a slice.
void cut_settling_short(Transaction& tx, const Options& options) {
  // What looks temporary still gets the ordinary time to be renamed.
  const Due ordinary = tx.due_in(options.settle);
  for (const Name& name : tx.names.settling_files(-1, ordinary, Ledger::kRowsPerSlice)) {
    if (!name.state.is_made_like_temporary() && !Tree::looks_temporary(name.text)) Planner::hurry(tx, name);
  }
  for (Name& name : tx.names.settling_files(ordinary, INT64_MAX, Ledger::kRowsPerSlice)) {
    name.state.settle_until(ordinary);
    Tree::save_state(tx, name);
  }
}

/// With `refused_too`, all but those behind a barrier that waits for a held or lost file.
bool has_upload_to_send(Transaction& tx, bool refused_too) {
  constexpr size_t kPage = 16;
  Blockers blockers;
  for (auto page = tx.steps.spooled_uploads(0, kPage); !page.empty();
       page = tx.steps.spooled_uploads(page.back().id, kPage)) {
    for (const Step& step : page) {
      const std::optional<Step> blocker = blockers.of(tx, step);
      if (!blocker || (refused_too && !blocker->is_barrier())) return true;
    }
  }
  return false;
}

}  // namespace

bool Space::delivery_could_free_space(Transaction& tx) {
  // Without a timeout, a writer also waits for a person to resume sending or to cure a refusal.
  const bool waits_for_ever = !parts_.options.stall_timeout;
  if (!waits_for_ever && (parts_.sender.is_paused() || parts_.sender.is_refused())) return false;
  cut_settling_short(tx, parts_.options);
  for (const auto& [node, file] : parts_.open_files.all()) {
    if (file->closed_at != 0) return true;
  }
  return tx.names.will_bring_any_file() || has_upload_to_send(tx, waits_for_ever);
}

bool Space::is_large_enough_to_overflow() const {
  const uint64_t limit = parts_.account.limit_bytes();
  return limit == 0 || limit >= kLeastOverflowingBytes;
}

bool Space::can_overflow() const {
  return is_large_enough_to_overflow() && (!parts_.sender.is_connected() || parts_.sender.takes_blocks());
}

bool Space::overflow_could_free_space() {
  if (!can_overflow() ||
      (parts_.options.stall_timeout && (parts_.sender.is_paused() || parts_.sender.is_refused())))
    return false;
  if (parts_.streams.is_moving_out() || parts_.pressure.is_relieving()) return true;
  if (parts_.pressure.can_nothing_leave(parts_.ledger.runtime().now())) return false;
  parts_.pressure.ask(Pressure::Need::blocks);
  return true;
}

/// Starts to free what can be freed, and returns whether waiting is of any use.
bool Space::make_room(Transaction& tx) {
  const Instant now = parts_.ledger.runtime().now();
  if (hopeful_in_round_ == parts_.rounds.ended() && now < hopeful_until_) return true;
  const bool has_given_up = parts_.removed.give_up_finishing(tx, {});
  const bool has_copy = !parts_.open_files.with_spare_copy(tx).empty();
  if (has_copy) parts_.pressure.ask(Pressure::Need::copies);
  if (!has_given_up && !has_copy && !parts_.account.is_freeing() && !delivery_could_free_space(tx) &&
      !overflow_could_free_space() && now >= closes_expected_until_)
    return false;
  hopeful_in_round_ = parts_.rounds.ended();
  hopeful_until_ = now + kTrustOutlook;
  return true;
}

Result<> Space::check_could_fit(uint64_t bytes) const {
  const uint64_t limit = parts_.account.limit_bytes();
  if (limit == 0 || bytes <= limit) return {};
  return fail(ENOSPC, "the spool had no room for {} and never will: spool_limit is smaller",
              format_bytes(bytes));
}

void Space::note_growth(FileContent& content, Id blob, uint64_t reserved_bytes, int64_t bytes) {
  uint64_t before = 0;
  uint64_t after = 0;
  const auto grow = [&](uint64_t counted) {
    before = counted;
    after = std::max<int64_t>(static_cast<int64_t>(counted) + bytes, 0);
    return after;
  };
  if (content.draft && content.draft->blob == blob) {
    content.draft->blob_bytes = grow(content.draft->blob_bytes);
  } else if (!parts_.ledger.transact([&](Transaction& tx) {
               if (const std::vector<Version> users = tx.versions.with_blob(blob); !users.empty())
                 Versions::set_blob_bytes(tx, blob,
                                          grow(std::ranges::max(users, {}, &Version::blob_bytes).blob_bytes));
             })) {
    after = before;  // As the ledger has it, and will give it back.
  }
  correct(reserved_bytes + before, after);
}

Result<> Space::reserve(Call& call, uint64_t bytes, const std::function<bool(Transaction&)>& still_needed) {
  {
    const SpoolLock lock(parts_.ledger.mutex());
    if (parts_.account.try_reserve(bytes)) {
      if (call.bookmark.patience) closes_expected_until_ = parts_.ledger.runtime().now() + kTimeToClose;
      return {};
    }
  }
  TRY(check_could_fit(bytes));
  const auto full = [&](std::string_view why) {
    return fail(ENOSPC, "the spool had no room for {} and {}", format_bytes(bytes), why);
  };

  bool reserved = false;
  bool hopeless = false;
  const Result<> waited =
      parts_.waiter.await(call, [&](Transaction& tx) REQUIRES(spool_lock) -> Result<bool> {
        reserved = reserved || parts_.account.try_reserve(bytes);
        if (reserved) return true;
        if (still_needed && !still_needed(tx)) return fail(ECANCELED, "the space is no longer needed");
        hopeless = !make_room(tx);
        return hopeless;
      });
  if (reserved) return {};
  if (hopeless) return full("delivery could not free any");
  return waited.error().code == ETIMEDOUT ? full(waited.error().message) : waited;
}

}  // namespace penstock::spool
