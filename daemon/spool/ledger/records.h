#pragma once

// What the ledger stores. Enumerations are stored by number: add to them, never renumber.

#include <sys/stat.h>

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/clock.h"
#include "base/digest.h"
#include "spool/api/types.h"

namespace penstock::spool {

constexpr Id kRoot = 1;

/// When something is to be looked at, in milliseconds of the monotonic clock; recovery resets them all.
using Due = int64_t;
constexpr Due kNotDue = 0;
constexpr Due kUrgent = 1;           ///< Somebody is waiting.
constexpr Due kUrgentDirectory = 2;  ///< The same, but a directory's attributes go after its content.
constexpr Due kWithheld = std::numeric_limits<Due>::max();

inline Due due_in(Duration delay) {
  const Duration time = steady_time().time_since_epoch() + delay;
  return std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
}

/// A file, directory or symbolic link, whatever it is called.
struct Node {
  Id id = 0;
  Attributes attributes;
  int64_t ctime_ns = 0;
  uint32_t links = 1;
  uint64_t size_bytes = 0;  ///< Of the draft if there is one, else of the sealed version.
  std::string target;       ///< Of a symbolic link.
  Id draft = 0;             ///< The version being written, held or put. The mount shows it, if there is one.
  Id sealed = 0;            ///< The newest version that was closed cleanly.
  Id receipt = 0;           ///< The newest version that was delivered.
  /// Derived by Planner::refresh(). None for what the counts leave out: removed files, untroubled
  /// directories.
  std::optional<FileState> state;
  // As in Provenance.
  std::optional<uint32_t> unmasked_permissions;
  bool group_chosen = false;
  std::vector<uint32_t> former_owners;

  bool is_directory() const { return S_ISDIR(attributes.mode); }
  bool is_regular() const { return S_ISREG(attributes.mode); }
};

/// What is known of a file that is to be removed from the destination, in ascending order of certainty.
enum class RemoteOwnership {
  none = 0,      ///< There is no such file.
  doubtful = 1,  ///< It was never confirmed, so what has its name there may be somebody else's.
  sure = 2,      ///< It is there, or steps in the queue will put it there.
};

/// An entry in a directory, and how the destination differs from it once the queue has run.
struct Name {
  Id id = 0;
  Id parent = 0;
  std::string text;
  Id node = 0;
  bool announced = false;  ///< The destination has this name, or queued operations will give it.
  RemoteOwnership replaces_remote =
      RemoteOwnership::none;  ///< Until it is announced: on a file that was removed from here.
  bool needs_content = true;
  bool needs_attributes = false;
  bool made_like_temporary = false;  ///< Created the way mkstemp() does it, and not renamed since.
  Due due = kNotDue;                 ///< When what it needs enters the queue.
  Id since = 0;                      ///< While it is due: an id taken at its oldest unqueued change.
  int64_t changed_ns = 0;            ///< The time of that change.
};

enum class VersionStatus {
  draft = 0,     ///< Being written, or held if it has a cause.
  sealed = 1,    ///< Immutable.
  lost = 2,      ///< Its data is damaged.
  external = 3,  ///< The source of a `put`.
};

/// What a version may replace at the destination besides this spool's own files.
struct Reach {
  /// A file no longer than this, since its writer would have overwritten all of it. Without a value,
  /// anything.
  std::optional<uint64_t> up_to_bytes;
  /// A program may have read it, or appended to it, so that further writing proves nothing.
  bool consulted = false;
};

/// One content of a regular file. Versions that grew by appending share a blob, the file that has the data.
struct Version {
  Id id = 0;
  Id node = 0;
  VersionStatus status = VersionStatus::draft;
  Id blob = 0;              ///< 0 once only the destination has the data.
  uint64_t blob_bytes = 0;  ///< The space that the blob takes, or took.
  uint64_t size_bytes = 0;
  std::optional<Digest> digest;  ///< A draft has one only if it was closed with all its bytes hashed.
  int64_t mtime_ns = 0;
  bool synced = false;  ///< An fsync promised that it survives a power cut.
  int64_t delivered_ns = 0;
  std::string cause;  ///< Why it is held or lost.
  Reach reach;
};

/// Operations are handed out by lane, so that large files cannot crowd out small ones.
enum class Lane { small = 0, large = 1, fetch = 2 };

/// An Operation in the queue. Its paths are those of the moment it entered.
struct Step {
  Id id = 0;
  OperationKind kind = OperationKind::file;
  std::string path;
  std::string source;  ///< For `link` and `rename`.
  std::string target;  ///< For `symlink`.
  Attributes attributes;
  User user;
  Id node = 0;  ///< 0 for `remove`, which outlives its node.
  Id name = 0;
  Id version = 0;
  bool first = false;  ///< It is what announced the name.
  RemoteOwnership replaces =
      RemoteOwnership::none;  ///< Of a removal, or of the removal that it took over from.
  bool errand = false;        ///< A caller waits for it and it ends with that caller: fetch, verify, put.
  Id since = 0;
  int64_t changed_ns = 0;

  Id gate = 0;  ///< The latest earlier step that must finish first.
  Due due = kNotDue;
  Lane lane = Lane::small;
  bool out = false;         ///< With the sender.
  bool maybe_done = false;  ///< It was once out and got no answer.
  uint32_t refusals = 0;
  Id refused_at = 0;  ///< An id taken at the latest refusal; 0 unless it is blocked.
  Error error{0, ""};
  /// For `file`, as in Reach. A `remove` with a value takes only what this spool has sent.
  std::optional<uint64_t> reach_bytes;
  /// When a user last asked for what it does: by the change itself, a newer version, or `publish`.
  int64_t decided_ns = 0;
  std::vector<DirectoryOwner> directory_owners;

  bool blocked() const { return refused_at != 0; }
  bool only_reads() const {
    return kind == OperationKind::fetch || kind == OperationKind::verify || kind == OperationKind::check;
  }
};

/// An operation that got no answer, and that its receiver may yet carry out. It outlives its step.
struct Attempt {
  Id id = 0;
  std::string writer_id;
  std::string path;
  std::string source;
  Id temporary = 0;  ///< With the writer id, names its temporary or guard.
  User user;
};

/// The facts about the spool as a whole.
struct Meta {
  Id id = 1;
  std::string spool_id;
  std::string destination;
  uint64_t epoch = 0;  ///< Counts starts, and is the high part of every id.
  std::string boot_id;
  bool running = false;  ///< Set from start to clean stop.
  bool paused = false;
  int64_t missing_since_ns = 0;
  uint64_t changes = 0;  ///< Counts changes and answers, for comparison with the witness.
  int64_t changed_ns = 0;
  std::string writer_id;  ///< See Writer.
  /// Of the latest receiver, as in Peer.
  std::string receiver_id;
  std::string receiver_address;
  std::string home;  ///< Tells the spool from a copy of it.
  /// The latest start at which nothing vouched for the ledger. It may be an old copy, so what has reached the
  /// destination since an earlier change may be a newer version from this very spool.
  int64_t gap_until_ns = 0;
  uint64_t rescued_files = 0;  ///< Moved to lost+found since the last `acknowledge`.
};

}  // namespace penstock::spool
