#include "library/put_tally.h"

#include <algorithm>

#include "library/call.h"

namespace penstock::client {

void PutTally::report_receipt(const Receipt& receipt) {
  if (S_ISREG(receipt.mode)) {
    ++result.files;
    result.bytes += receipt.size_bytes;
  }
  tell_receipt(options_, options_, receipt);
}

void PutTally::report_failure(const Source& source, const std::string& message) {
  failed.add(source.target);
  ++result.failure_count;
  tell_failure(options_, options_, source.path, message);
}

void PutTally::report_progress(Progress sending, uint64_t unanswered_files) {
  const uint64_t all_bytes = std::max(expected.bytes, sending.remaining_bytes + postponed.bytes);
  sending.remaining_files = std::max(expected.files, unanswered_files + postponed.files);
  sending.remaining_bytes = all_bytes - std::min(all_bytes, sending.done_bytes);
  sending.done_bytes += result.bytes;
  result.progress = std::move(sending);
  if (options_.on_progress) options_.on_progress(result.progress);
}

Progress PutTally::with_the_rest(Progress waited) const {
  waited.remaining_files += postponed.files;
  waited.remaining_bytes += postponed.bytes;
  waited.done_bytes = result.bytes;
  return waited;
}

void PutTally::report_wait(const Progress& progress) const {
  if (options_.on_progress) options_.on_progress(with_the_rest(progress));
}

void PutTally::end_wait(const WaitResult& waited) {
  result.timed_out = waited.timed_out;
  result.progress = with_the_rest(waited.progress);
}

}  // namespace penstock::client
