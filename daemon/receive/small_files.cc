#include "receive/small_files.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/path.h"
#include "receive/export/commit.h"
#include "receive/export/export_binding.h"
#include "receive/export/replace.h"
#include "receive/group_sync_budget.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "wire/messages.h"

namespace penstock::receive {
namespace {

/// Larger batches mean fewer hand-offs and directory syncs, smaller ones more syncs at once, which is what a
/// file server needs.
constexpr size_t kBatchFiles = 32;
/// A group sync makes several rounds of the disk, as many as the syncs of a few files.
constexpr size_t kLeastFilesForGroupSync = 8;

bool is_same_user(const wire::Request& one, const wire::Request& other) {
  return one.user.uid == other.user.uid && one.user.gid == other.user.gid;
}

/// Whether they would only take turns at the lock of one directory, were they published side by side.
bool is_better_as_one(const ExportBinding& binding, const FileBatch& one, const FileBatch& other) {
  const wire::Request& first = one.files.front().request;
  const auto fits = [&](const wire::Request& request) {
    return is_same_user(request, first) && parent_of(request.path) == parent_of(first.path) &&
           replaces_unread(binding, request);
  };
  return fits(first) && fits(one.files.back().request) &&
         std::ranges::all_of(other.files, fits, &PendingCommit::request);
}

std::vector<FileBatch> merge_by_directory(const ExportBinding& binding, std::vector<FileBatch> batches) {
  std::vector<FileBatch> merged;
  for (FileBatch& batch : batches) {
    if (merged.empty() || !is_better_as_one(binding, merged.back(), batch)) {
      merged.push_back(std::move(batch));
    } else {
      std::ranges::move(batch.files, std::back_inserter(merged.back().files));
    }
  }
  return merged;
}

}  // namespace

void SmallFiles::start(std::vector<wire::Request> requests, const SharedPayload& payload) {
  count_ += requests.size();
  const Instant now = context_.services().loop.now();
  FileBatch batch;
  for (wire::Request& request : requests) {
    if (batch.files.size() == kBatchFiles ||
        (!batch.files.empty() && !is_same_user(batch.files.front().request, request))) {
      write(std::exchange(batch, {}), payload);
    }
    batch.files.push_back({.request = std::move(request), .received_at = now});
  }
  if (!batch.files.empty()) write(std::move(batch), payload);
}

void SmallFiles::write(FileBatch batch, const SharedPayload& payload) {
  context_.run(
      context_.destination().writing(),
      [&binding = context_.binding(), batch = std::move(batch), bytes = payload->bytes()]() mutable {
        write_temporaries(binding, batch, bytes);
        return std::move(batch);
      },
      [this, payload](FileBatch written) {
        unconfirmed_.push_back({context_.ask_presence(), std::move(written)});
      });
}

void SmallFiles::advance() {
  for (; !unconfirmed_.empty(); unconfirmed_.pop_front()) {
    const Presence presence = context_.presence(unconfirmed_.front().ping);
    if (presence == Presence::unknown) break;
    if (presence == Presence::gone) {
      discard(std::move(unconfirmed_.front().batch));
    } else {
      on_confirmed(std::move(unconfirmed_.front().batch));
    }
  }
  if (syncs_out_ == 0 && !next_group_.empty()) start_group();
}

void SmallFiles::on_confirmed(FileBatch batch) {
  if (!batch.group_sync ||
      (!next_group_.empty() && next_group_.front().group_sync->device() != batch.group_sync->device())) {
    commit_batch(std::move(batch), false);
    return;
  }
  GroupSyncBudget& budget = context_.destination().group_sync_budget();
  for (const PendingCommit& file : batch.files) budget.note_file(file.request.size_bytes);
  next_group_.push_back(std::move(batch));
}

void SmallFiles::start_group() {
  std::vector<FileBatch> group = std::exchange(next_group_, {});
  size_t files = 0;
  for (const FileBatch& batch : group) files += batch.files.size();
  GroupSyncBudget& budget = context_.destination().group_sync_budget();
  const uint64_t dirty_bytes = context_.services().dirty_bytes();
  const bool is_allowed = budget.allows(dirty_bytes);
  if (is_allowed && files >= kLeastFilesForGroupSync) {
    budget.spend(dirty_bytes);
    sync_group(std::move(group));
    return;
  }
  // Behind a small group the next one gathers, or `cp -r`, whose files come singly, would never fill one.
  for (FileBatch& batch : group) commit_batch(std::move(batch), is_allowed);
}

void SmallFiles::sync_group(std::vector<FileBatch> group) {
  ++syncs_out_;
  context_.run(
      context_.destination().committing(),
      [&binding = context_.binding(), group = std::move(group)]() mutable {
        const bool is_synced = sync_together(binding, group).has_value();
        return std::pair(is_synced, merge_by_directory(binding, std::move(group)));
      },
      [this](std::pair<bool, std::vector<FileBatch>> outcome) {
        --syncs_out_;
        auto& [is_synced, batches] = outcome;
        if (!is_synced) context_.destination().group_sync_budget().note_failure();
        for (FileBatch& batch : batches) commit_batch(std::move(batch), false);
      });
}

void SmallFiles::commit_batch(FileBatch batch, bool holds_next_group) {
  if (holds_next_group) ++syncs_out_;
  context_.run(
      context_.destination().committing(),
      [&binding = context_.binding(), batch = std::move(batch)]() mutable {
        commit(binding, batch);
        return std::move(batch.files);
      },
      [this, holds_next_group](const std::vector<PendingCommit>& files) {
        if (holds_next_group) --syncs_out_;
        for (const PendingCommit& file : files) {
          finish(file);
          context_.answer(file);
        }
      });
}

void SmallFiles::discard(FileBatch batch) {
  context_.run(
      context_.destination().writing(),
      [batch = std::move(batch)]() mutable {
        for (PendingCommit& file : batch.files) {
          if (file.temporary) file.temporary->discard();
          file.temporary.reset();
        }
        return std::move(batch.files);
      },
      [this](const std::vector<PendingCommit>& files) {
        for (const PendingCommit& file : files) finish(file);
      });
}

void SmallFiles::finish(const PendingCommit& file) {
  --count_;
  finished_(file.request.version);
}

}  // namespace penstock::receive
