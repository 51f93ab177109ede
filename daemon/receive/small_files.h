#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "receive/export/commit.h"
#include "receive/link_context.h"
#include "receive/payload.h"
#include "wire/messages.h"

namespace penstock::receive {

/// Takes the files that one link brings inside their requests from the payload to the answer. They are
/// written in batches. Batches that wait for their sync together form a group, which shares one GroupSync
/// where that is safe and cheaper. It belongs to the receiver's loop, and must last until count() is 0.
class SmallFiles {
 public:
  /// `finished` is called with the version of each file, once its temporary is out of use.
  SmallFiles(LinkContext& context, std::function<void(uint64_t version)> finished)
      : context_(context), finished_(std::move(finished)) {}

  /// The requests have been admitted, and their content is in `payload`.
  void start(std::vector<wire::Request> requests, const SharedPayload& payload);
  /// Call it whenever the context wakes.
  void advance();
  size_t count() const { return count_; }

 private:
  struct Written {
    uint64_t ping = 0;
    FileBatch batch;
  };

  void write(FileBatch batch, const SharedPayload& payload);
  void on_confirmed(FileBatch batch);
  void start_group();
  void sync_group(std::vector<FileBatch> group);
  void commit_batch(FileBatch batch, bool holds_next_group);
  void discard(FileBatch batch);
  void finish(const PendingCommit& file);

  LinkContext& context_;
  const std::function<void(uint64_t version)> finished_;
  size_t count_ = 0;
  std::deque<Written> unconfirmed_;  ///< By ascending ping.
  std::vector<FileBatch> next_group_;
  size_t syncs_out_ = 0;  ///< Of the last group. The next one gathers meanwhile.
};

}  // namespace penstock::receive
