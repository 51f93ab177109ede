#pragma once

// What the ledger stores. Enumerations are stored by number: add to them, never renumber.

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/capabilities.h"
#include "base/digest.h"
#include "base/kept_name.h"
#include "base/result.h"
#include "base/sums.h"
#include "spool/api/types.h"
#include "spool/ledger/name_state.h"

namespace penstock::spool {

constexpr Id kRoot = 1;
/// Above every id, and still a number to SQLite.
constexpr Id kLastId = INT64_MAX;

/// Of two ids, either of which may be 0 for none.
constexpr Id older_of(Id one, Id other) { return one == 0 || (other != 0 && other < one) ? other : one; }

// Each kind of record names the one class that may write it.
class Fences;
class KeptFiles;
class Queue;
class Tree;
class Versions;

/// A file, directory, symbolic link, FIFO or socket, whatever it is called.
struct Node {
  using WrittenBy = Tree;

  Id id = 0;
  Attributes attributes;
  int64_t ctime_ns = 0;
  uint32_t links = 1;
  uint64_t size_bytes = 0;  ///< Of the version that the mount shows.
  std::string target;       ///< Of a symbolic link.
  Id draft = 0;             ///< The version being written, held or put.
  Id sealed = 0;            ///< The newest version that was closed cleanly.
  Id receipt = 0;           ///< The newest version that was delivered.
  /// Derived before each commit. None for what the counts leave out: removed files, untroubled directories.
  std::optional<FileState> state;
  // As in Provenance.
  std::optional<uint32_t> unmasked_permissions;
  bool group_chosen = false;
  std::vector<uint32_t> former_owners;
  /// A file was closed when this id was taken, and then held, lost or removed. This one is to make up for it,
  /// and has no good version yet. Otherwise 0.
  Id missing_since = 0;
  uint32_t subdirectories = 0;  ///< Those that have a name in the ledger.
  /// How many more the destination had, at the latest look that no change was in the way of.
  int64_t other_subdirectories = 0;
  /// It was found at the destination, and this spool has sent none of its content.
  bool is_foreign = false;
  /// As in Fingerprint, if it was found there. It stays its inode number in the mount.
  uint64_t identity = 0;
  /// Of a foreign file, its times there at the latest look. Any change through the mount makes `ctime_ns`
  /// differ from the latter.
  int64_t seen_mtime_ns = 0;
  int64_t seen_ctime_ns = 0;
  /// It was adopted in the place of something that this spool had delivered.
  bool has_displaced_receipt = false;

  bool is_directory() const { return S_ISDIR(attributes.mode); }
  bool is_regular() const { return S_ISREG(attributes.mode); }
  /// A FIFO or a socket, which is never sent.
  bool is_local_only() const { return S_ISFIFO(attributes.mode) || S_ISSOCK(attributes.mode); }
  /// Whether a file or symbolic link is all at the destination, with nothing left to do.
  bool is_at_rest() const { return state ? state == FileState::delivered : is_foreign; }
  /// Whether a check or a verification of it must fail, for the sake of what it has displaced.
  bool stands_for_loss() const { return is_foreign && has_displaced_receipt; }
  /// The ctime that a foreign file has at the destination, or 0 if this spool may have changed that.
  int64_t ctime_there_ns() const {
    return is_foreign && links == 1 && ctime_ns == seen_ctime_ns ? ctime_ns : 0;
  }
  uint64_t inode() const { return identity != 0 ? identity : id; }
  /// Whether its changes count as this user's: the owner's, and root's if root has given it away.
  bool is_work_of(uint32_t uid) const {
    return uid == attributes.uid || (uid == 0 && !former_owners.empty());
  }
  /// The version that the mount shows.
  Id shown() const { return draft != 0 ? draft : sealed; }
};

/// Whether a file that is to be removed from the destination is this spool's, in ascending order of
/// certainty.
enum class RemoteOwnership {
  none = 0,      ///< There is no such file.
  doubtful = 1,  ///< It was never confirmed, so what has its name there may be somebody else's.
  sure = 2,      ///< It is there, or steps in the queue will put it there.
};

/// How a name stands to what the destination has under it, with view = "destination".
enum class Standing {
  usual = 0,
  blind = 1,       ///< It was made without a look at the destination, which may have had it already.
  supplanted = 2,  ///< At the latest look the destination had something else, or nothing. Its receipt stays.
  refuted = 3,     ///< The same, though what is there looks like it.
};

/// An entry in a directory.
struct Name {
  using WrittenBy = Tree;

  Id id = 0;
  Id parent = 0;
  std::string text;
  Id node = 0;
  bool is_hard_link = false;  ///< Its node has, or had, other names.
  NameState state;
  /// Until it is promised: of a file that was removed from here, and that this name will replace.
  RemoteOwnership replaces_remote = RemoteOwnership::none;
  /// Of a renamed directory that is not complete at the destination: what it is called there meanwhile.
  std::string hidden_as;
  Standing standing = Standing::usual;

  bool is_hidden() const { return !hidden_as.empty(); }
  bool is_supplanted() const { return standing >= Standing::supplanted; }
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

/// Where a blob lies in a pack, if it does.
struct PackSlot {
  Id pack = 0;
  uint32_t index = 0;
  uint32_t offset = 0;

  explicit operator bool() const { return pack != 0; }
  bool operator==(const PackSlot&) const = default;
};

/// One content of a regular file. Its bytes are a blob, which lies in a pack or in a file of its own; an
/// empty one may be nowhere. Versions that grew by appending share a blob of the second kind.
struct Version {
  using WrittenBy = Versions;

  /// The cause of a held draft that has all that was written to it.
  static constexpr const char* kOpenAtDeath = "it was still open when penstockd died";

  Id id = 0;
  Id node = 0;
  VersionStatus status = VersionStatus::draft;
  Id blob = 0;              ///< 0 once only the destination has the data.
  uint64_t blob_bytes = 0;  ///< The space that the blob takes, or took.
  PackSlot slot;
  uint64_t size_bytes = 0;
  std::optional<Digest> digest;  ///< A draft has one only if it was closed with all its bytes hashed.
  int64_t mtime_ns = 0;
  bool synced = false;  ///< An fsync promised that it survives a power cut.
  int64_t delivered_ns = 0;
  std::string cause;  ///< Why it is held or lost.
  Reach reach;
  bool is_partial = false;  ///< Some of its blocks are, or were, not in its blob. See AwayRows.
  /// Unless this is 0, bytes were appended here to a block that is away, and the blob has only those. Until
  /// the joint is filled, the digests are those of a file with zeros in place of the rest.
  uint64_t joint_at = 0;
  std::string encoded_sums;  ///< As the receiver took them.

  Sums sums() const { return Sums::decode(encoded_sums).value_or(Sums()); }
  bool is_delivered() const { return delivered_ns != 0; }
  /// Of a foreign file whose digests nobody has needed yet.
  bool is_unread() const { return digest && digest->is_unread(); }
  bool has_joint_in(const Block& block) const {
    return joint_at != 0 && joint_at / kBlockBytes == block.index;
  }
  Extent before_joint() const { return {round_down(joint_at, kBlockBytes), joint_at % kBlockBytes}; }
};

/// A hidden file at the receiver. It is recorded before it is made, and until it has been released.
struct KeptFile {
  using WrittenBy = KeptFiles;

  Id id = 0;
  std::string writer_id;
  Id node = 0;
  /// The one version that may write to it. 0 if it is the delivered file, kept for a reader after its name
  /// has gone; kLastId once it is damaged, or about to be released.
  Id version = 0;
  User user;

  KeptName name() const { return {writer_id, id}; }
};

/// Operations are handed out by lane, so that large files cannot crowd out small ones.
enum class Lane { small = 0, large = 1 };

/// A step with a gate is a barrier: it waits for changes that it does not conflict with.
enum class Gate {
  none = 0,
  closed = 1,        ///< It is examined when its delay and its conflicts have ended.
  parked = 2,        ///< It was examined, and `waits_for` is what it found. That may be a later step.
  removal = 3,       ///< A user's removals pass in order.
  late_removal = 4,  ///< One whose ticket has been moved up to make up for changes that it cannot wait for.
};

/// What becomes of a step whose name has been removed or replaced.
enum class Fate {
  wanted = 0,
  undecided = 1,   ///< It is not sent until it is known whether its directory goes too.
  finishing = 2,   ///< It completes a directory that was partly sent.
  superseded = 3,  ///< It goes ahead of its successor, unless it meets with trouble.
};

/// An Operation in the queue. Its paths are those of the moment it entered.
struct Step {
  using WrittenBy = Queue;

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
  uint64_t size_bytes = 0;  ///< For `file`.
  bool first = false;       ///< It is what promised the name.
  /// Of a removal, or of the removal that it took over from.
  RemoteOwnership replaces = RemoteOwnership::none;
  bool has_caller = false;  ///< It is a RemoteCall, and ends with whoever waits for it.
  Id change_id = 0;         ///< As in NameState.
  int64_t changed_ns = 0;

  Id waits_for = 0;  ///< An earlier step that must finish first. When that has, another may take its place.
  Due due = 0;       ///< The end of its delay, if it has one.
  Lane lane = Lane::small;
  bool in_flight = false;   ///< With the sender.
  bool maybe_done = false;  ///< It was once in flight and got no answer.
  uint32_t refusals = 0;
  Id refused_at = 0;  ///< An id taken at the latest refusal; 0 unless it is blocked.
  Error error{0, ""};
  /// For `file`, as in Reach. A `remove` with a value takes only what this spool has sent.
  std::optional<uint64_t> reach_bytes;
  /// When a user last asked for what it does: by the change itself, a newer version, or `publish`.
  int64_t decided_ns = 0;
  std::vector<DirectoryOwner> directory_owners;

  bool is_also_roots = false;  ///< See Node::is_work_of().
  Gate gate = Gate::none;
  Id ticket = 0;  ///< A barrier waits for the changes that were made by the time that this was taken.
  Fate fate = Fate::wanted;

  bool is_barrier() const { return gate != Gate::none; }
  bool is_waiting_removal() const { return gate == Gate::removal || gate == Gate::late_removal; }
  bool is_blocked() const { return refused_at != 0; }
  bool is_delayed() const { return due != 0; }
  bool only_reads() const {
    return kind == OperationKind::fetch || kind == OperationKind::verify || kind == OperationKind::check ||
           kind == OperationKind::keep;
  }
};

/// An operation that got no answer, and that its receiver may yet carry out. It outlives its step.
struct Attempt {
  using WrittenBy = Fences;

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
  uint64_t changes = 0;  ///< Counts changes and answers, for comparison with the PowerCutMarker.
  int64_t changed_ns = 0;
  std::string writer_id;  ///< See Writer.
  /// Of the latest receiver, as in Peer.
  std::string receiver_id;
  std::string receiver_address;
  Capabilities capabilities;
  bool allow_delete = false;
  std::string home;  ///< Tells the spool from a copy of it.
  /// The latest start at which nothing vouched for the ledger. It may be an old copy, so what has reached the
  /// destination since an earlier change may be a newer version from this very spool.
  int64_t gap_until_ns = 0;
  uint64_t rescued_files = 0;  ///< Moved to lost+found since the last `acknowledge`.
  std::string known_storage;   ///< See Outbox.
};

}  // namespace penstock::spool
