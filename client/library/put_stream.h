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
#include "library/put_failures.h"
#include "library/put_sources.h"

namespace penstock::client {

/// A local file, directory or symbolic link, as it was when it was read.
struct Source {
  std::string path;
  std::string target;  ///< Canonical, in a mount.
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
  void expect(Tally files) { expected_.add(files); }
  void expect_no_more(Tally files) { expected_.subtract(files); }
  /// The same for files that the walk has met and left for later, whether they are expected or not.
  void postpone(Tally files) { postponed_.add(files); }
  void resume(Tally files) { postponed_.subtract(files); }

  /// May first wait for room. Does nothing once the deadline has passed.
  void add(Source source, Fd data);

  /// Waits for every answer, or the deadline. More files may follow.
  void finish();

  /// Count a wait between two batches as a part of the put.
  void report_wait(const Progress& progress) const;
  void end_wait(const WaitResult& waited);

  /// Removes a delivered source if it is still the same, unchanged file, and otherwise reports a failure.
  void remove(const Source& source);

  void report_failure(const std::string& target, const std::string& message);
  FailedTargets& failed() { return failed_; }
  BatchResult& result() { return result_; }

 private:
  Progress with_the_rest(Progress waited) const;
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

  Tally expected_;
  Tally postponed_;
  FailedTargets failed_;
  BatchResult result_;
};

}  // namespace penstock::client
