#pragma once

#include <unistd.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/stamp.h"
#include "base/sums.h"
#include "spool/api/types.h"

namespace penstock::spool {

/// Whether `uid` is root or the daemon's own user, who see and control everything.
inline bool is_administrator(uint32_t uid) { return uid == 0 || uid == ::geteuid(); }

/// Who is asking. All but administrators see and control only their own files.
struct Caller {
  User user;
  std::vector<uint32_t> groups;
};

/// One name. Paths here are relative to the mount's root, as raw bytes; causes are printable text.
struct FileReport {
  std::string path;
  FileState state = FileState::queued;
  Attributes attributes;
  uint64_t size_bytes = 0;
  uint64_t done_bytes = 0;       ///< While it is being sent.
  std::optional<Digest> digest;  ///< Once it is sealed.
  int64_t delivered_ns = 0;      ///< 0 unless it is delivered.
  /// Why it is blocked, held or lost, with the remedy. While it is queued: what a barrier waits for.
  std::string cause;
  bool skipped_holes = false;  ///< For a `put`, as in Outcome.
  Sums sums;                   ///< Once it is delivered.
};

struct Summary {
  /// Directories and removals count only while they are blocked.
  FileCounts by_state{};
  uint64_t spool_bytes = 0;
  uint64_t limit_bytes = 0;  ///< As configured.
  uint64_t operations = 0;   ///< Renames, removals and all else that has yet to reach the destination.
  bool paused = false;
  int64_t oldest_undelivered_ns = 0;  ///< When the oldest change that still waits was made; 0 if none.
  int64_t missing_since_ns = 0;       ///< After a power cut, until acknowledged; otherwise 0.
  std::vector<FileReport> sending;    ///< The large transfers in progress.
  std::vector<FileReport> troubled;   ///< The first few files that are blocked, held or lost.
  std::vector<FileReport> waiting;    ///< The first few barriers that wait for changes on their way.
  std::vector<std::string> problems;  ///< Of the spool as a whole, each with its remedy.
};

struct WaitReport {
  /// Nothing in scope can advance any further without a person. If `failure_count` is 0 and
  /// `missing_since_ns` is 0, then, and only then, everything in scope is delivered.
  bool finished = false;
  FileCount remaining;               ///< For a progress bar; refreshed a few times a second.
  uint64_t failure_count = 0;        ///< Set once finished.
  std::vector<FileReport> failures;  ///< The first of them: blocked, held or lost.
  std::vector<FileReport>
      open;  ///< The files in scope that are being written; until it is finished, the first.
  std::vector<FileReport> waiting;          ///< Until it is finished: the first few barriers in scope.
  std::optional<std::string> awaited_path;  ///< Of one of those, or its scope, if the wait needs its close.
  int64_t missing_since_ns = 0;
};

/// Follows what was closed before it began. Use it from one thread, and destroy it before the spool.
class Wait {
 public:
  virtual ~Wait() = default;
  /// Returns when the wait is finished, or after `longest`.
  virtual Result<WaitReport> poll(Duration longest) = 0;
};

struct Put {
  uint64_t ticket = 0;
  std::string path;
  Fd source;  ///< A regular file, open for reading.
  PutTerms terms;
};

/// A `put` or a `verify` of one file.
struct JobResult {
  uint64_t ticket = 0;  ///< As given when it was started.
  Result<FileReport> file;
};

/// The puts and verifications of one client; destroying it cancels those that are unfinished. Use it from
/// one thread, and destroy it before the spool. The caller bounds how many are unfinished.
class Jobs {
 public:
  virtual ~Jobs() = default;

  /// Sends each source to its path with its permissions and times, without staging it. The parent must exist
  /// in the mount and the caller must be allowed to write there. Returns for each whether its job has
  /// started. A job fails if the size or times of the source change, or the destination refuses it; while the
  /// peer is away it waits.
  virtual std::vector<Result<>> put(std::vector<Put> files) = 0;

  /// Has the receiver read a delivered file again and compare it with the receipt. It takes the sums of
  /// `kinds` too,
  /// and the receipt gains those that it lacks.
  virtual Result<> verify(uint64_t ticket, const std::string& path, SumKinds kinds) = 0;

  /// The jobs that have ended, waiting up to `longest` for the first.
  virtual std::vector<JobResult> collect(Duration longest) = 0;

  /// Of the jobs still running.
  virtual uint64_t done_bytes() = 0;
};

/// One version of a regular file that `penstock get` reads. Destroying it cancels what is unanswered. Use it
/// from one thread, and destroy it before the spool.
class Get {
 public:
  virtual ~Get() = default;
  /// In the state `delivered` all of it is at the destination, and may be asked for. Otherwise only the mount
  /// has it.
  virtual const FileReport& file() const = 0;
  /// Ascending, where it may have data, if that is known without the mount.
  virtual std::optional<std::vector<Extent>> data() const { return std::nullopt; }
  /// `range` begins on a block. Without `memory`, which is as long as that, only its digests are wanted.
  virtual void ask(Extent range, std::shared_ptr<std::byte> memory) = 0;
  /// The checked digests of the oldest range that is unanswered, if it has come within `longest`. While the
  /// peer is away it waits. ESTALE: the destination no longer has this version.
  virtual Result<std::optional<std::vector<Block>>> collect(Duration longest) = 0;
};

/// A question of `put --update`. Destroying it gives it up. Use it from one thread, and destroy it before the
/// spool.
class Comparison {
 public:
  virtual ~Comparison() = default;
  /// One for each stamp, if the answer has come within `longest`. While the peer is away it waits.
  virtual Result<std::optional<std::vector<Likeness>>> collect(Duration longest) = 0;
};

/// The spool as the control socket sees it. Thread-safe. A path covers all below it; "" is the whole mount.
/// A path that the mount does not have, or that the caller may not see, is the error ENOENT.
class Admin {
 public:
  virtual ~Admin() = default;

  virtual Result<Summary> summary(const Caller& caller) = 0;

  /// Calls `visit` with each file at or below `path`, in order of path components, without the spool's lock
  /// and in bounded memory, until it returns false. Directories appear only while they are blocked.
  virtual Result<> list(const Caller& caller, const std::string& path, std::optional<FileState> state,
                        const std::function<bool(const FileReport&)>& visit) = 0;

  /// Ends settling and backoff for `paths`. Call the mount's await_closes() first, so that they are sealed.
  /// A file that is being written is awaited if it is one of `paths` itself, or is sealed during the wait.
  virtual Result<std::unique_ptr<Wait>> wait(const Caller& caller, const std::vector<std::string>& paths) = 0;
  /// The same, but it awaits every file that is being written, and then has the receiver confirm that each
  /// name is there now. One that is not counts as lost.
  virtual Result<std::unique_ptr<Wait>> wait_strictly(const Caller& caller,
                                                      const std::vector<std::string>& paths) = 0;

  /// Each returns how many files it acted on. Naming a file that is in no state for it is an error.
  virtual Result<uint64_t> publish(const Caller& caller, const std::string& path) = 0;
  virtual Result<uint64_t> discard(const Caller& caller, const std::string& path) = 0;
  virtual Result<uint64_t> forget(const Caller& caller, const std::string& path) = 0;
  virtual Result<uint64_t> retry(const Caller& caller, const std::string& path) = 0;
  /// Forgets what was delivered, and last changed, at least `age` ago. It passes over all else without an
  /// error, and over what a strict wait has yet to confirm.
  virtual Result<uint64_t> forget_older_than(const Caller& caller, const std::string& path, Duration age) = 0;

  /// For root and the daemon's own user only. A pause outlasts a restart.
  virtual Result<> set_paused(const Caller& caller, bool paused) = 0;
  virtual Result<> acknowledge_power_cut(const Caller& caller) = 0;

  virtual std::unique_ptr<Jobs> jobs(const Caller& caller) = 0;
  /// For any file that the caller could read through the mount.
  virtual Result<std::unique_ptr<Get>> get(const Caller& caller, const std::string& path) = 0;
  /// Asks the receiver. A name is the `same` only if a put of it would change nothing, there or in the mount.
  virtual Result<std::unique_ptr<Comparison>> compare(const Caller& caller, std::vector<Stamp> stamps) = 0;

  /// For finding out what is stuck, so neither has a deadline. One returns when it has had the spool's lock,
  /// the other when a round of delivery, with its syncs, has ended.
  virtual void probe_lock() = 0;
  virtual void probe_round() = 0;
};

}  // namespace penstock::spool
