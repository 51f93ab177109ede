#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/result.h"
#include "common/control/control.pb.h"
#include "library/call.h"

namespace penstock::client {

/// A local file or symbolic link, as it was when it was read.
struct Source {
  std::string path;
  struct stat status{};
  /// The digest with which a regular file was delivered, if that rests on holes that nobody has read.
  std::optional<std::string> unproven_receipt{};
};

/// The regular files of one put. Hands their descriptors to the daemon in batches, with a bounded number
/// unanswered, keeps the score, and removes sources against their receipts. For one thread.
class PutStream {
 public:
  PutStream(const std::string& socket, const PutOptions& options, Deadline deadline);

  /// Announces files that are to come, for the progress report.
  void expect(uint64_t files, uint64_t bytes);

  /// May first wait for room. Does nothing once the deadline has passed.
  void add(Source source, Fd data, const std::string& target);

  /// Waits for every answer, or the deadline.
  void finish();

  /// Removes a delivered source if it is still the same, unchanged file, and otherwise reports a failure.
  void remove(const Source& source);

  void report_failure(const std::string& message);
  BatchResult& result() { return result_; }

 private:
  void flush();
  bool take_reply(Deadline deadline);
  uint64_t on_their_way() const;
  void await_reply();
  void take_answer(const protocol::File& answer, bool delivered);
  Result<> compare_with_receipt(const Source& source);
  Result<> remove_if_unchanged(const Source& source);

  const std::string socket_;
  const PutOptions& options_;
  const Deadline deadline_;
  std::optional<Call> call_;
  Instant last_flush_;

  protocol::Request batch_;
  std::vector<Fd> batch_data_;
  uint64_t batch_bytes_ = 0;
  uint64_t next_ticket_ = 0;
  uint64_t taken_ = 0;
  std::map<uint64_t, Source> unanswered_;

  /// Removing one name of a file changes its ctime, which would fail the put of another. So these go last.
  std::vector<Source> hard_links_;
  std::set<std::pair<dev_t, ino_t>> unlinked_inodes_;

  uint64_t expected_files_ = 0;
  uint64_t expected_bytes_ = 0;
  BatchResult result_;
};

}  // namespace penstock::client
