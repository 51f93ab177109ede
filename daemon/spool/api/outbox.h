#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/attributes.h"
#include "base/capabilities.h"
#include "base/digest.h"
#include "base/findings.h"
#include "base/kept_name.h"
#include "base/precondition.h"
#include "base/stamp.h"
#include "base/sums.h"
#include "spool/api/types.h"

namespace penstock::spool {

/// Shared between the spool and the sender while an operation is out.
struct Progress {
  std::atomic<uint64_t> done_bytes = 0;  ///< Set by the sender.
  std::atomic<bool> cancelled = false;  ///< Set by the spool: give up unless the end of file is already sent.
};

/// One step that the destination is to take. Operations that are out together never depend on each other, and
/// each may have been done already, so that doing it again must be harmless. The batches of a version go in
/// the order of take(), and its `file` or `drop` ends those that are still being sent.
struct Operation {
  Id id = 0;
  OperationKind kind = OperationKind::file;
  std::string path;  ///< Relative to the mount's root.
  std::string
      source;  ///< The existing path for `link` and `rename`; a link's target for `symlink` and `check`.
  Attributes attributes;  ///< Always tells the type of the object and its owner.
  User user;              ///< Who asked for it.

  /// The user removed an earlier object of this name, and this operation stands in for that removal: an
  /// export that allows deleting accepts it even if it forbids overwriting.
  bool replaces_removed = false;
  /// The file that this removes, or stands in for the removal of, was never confirmed. What has the name may
  /// be somebody else's, and an export that forbids overwriting refuses to touch it.
  bool unconfirmed = false;
  /// An earlier attempt may have left part of the content in the destination's temporary.
  bool attempted = false;
  /// For the rename of a directory onto one that this mount has removed and the export has kept: what is in
  /// it may join what is there. Names that match these patterns, the markers, go last.
  std::optional<std::vector<std::string>> merge_last;

  /// The content of a regular file, for every kind. The version names its temporary at the destination.
  Id version = 0;
  uint64_t size_bytes = 0;
  std::optional<Digest> digest;  ///< Absent for a `put`: the sender hashes what it reads.

  /// For `fetch`, `digests` and `map`.
  Extent range;
  /// For these, instead of a receipt: the file that is meant.
  std::optional<Fingerprint> fingerprint;
  /// For `list`, as in Findings.
  uint64_t cursor = 0;
  /// What a `batch` writes to, a `fetch` reads or a `file` starts out with; or the object of the operation.
  std::optional<KeptName> kept;
  /// For a `batch`: it makes its kept file.
  bool kept_is_new = false;
  /// For a `file`: batches have filled a temporary beside this path.
  std::string sent_ahead_to;
  /// For a `file`: its Content has loans.
  bool borrows = false;
  /// For a live `file`: what was delivered last, which may grow in place. All its full blocks are this one's.
  std::optional<SentContent> extends;

  /// For a large `file`: the receiver is to do all but publish it.
  bool rehearsal = false;

  /// For a `put`: its temporary outlasts a cancellation, and one from an earlier put may be there.
  bool is_resumable = false;
  bool may_be_there = false;  ///< As in PutTerms.

  // As in wire::Request.
  SumKinds wanted_sums;
  Sums sums;
  std::vector<Stamp> stamps;

  std::optional<Precondition> precondition;
  Provenance provenance;
  /// For `fence`: the writer id under which the operation went unanswered. `version` names its temporary.
  std::string fenced_writer;
  std::shared_ptr<Progress> progress;
};

/// Whole blocks of a version that the receiver has in another file, and need not be sent.
struct Loan {
  Extent range;
  std::optional<KeptName> from;  ///< Otherwise the file that the version is to replace.
  bool is_local_too = false;
};

/// The local side of a `file`, `batch` or `fetch` operation.
struct Content {
  /// To read. It may be longer than the version.
  std::shared_ptr<const Fd> data;
  /// For a spooled `file`: the blocks as the application wrote them. For a `batch`: those to send.
  std::optional<Checksum> checksum;
  /// Ascending.
  std::vector<Loan> loans;
  /// For a `batch` to a kept file: further blocks to confirm, which earlier batches have sent.
  std::vector<uint64_t> sent_before;
  /// For `fetch`, to fill: as long as the range.
  std::shared_ptr<std::byte> memory;
  /// If set, call it after the last read and before the end of file is sent. An error means `damaged`.
  std::function<Result<>()> confirm_unchanged;
  /// For a `put`: the file system of `data`. Any call on it may hang, and so may `confirm_unchanged`;
  /// dropping it does not.
  uint64_t device = 0;
  uint64_t inode = 0;
  /// For a `put`, if set: opens the source again, for O_DIRECT. It gives null unless that is the quicker way
  /// to read it. It may hang like any call on `data`.
  std::function<std::shared_ptr<const Fd>()> open_past_cache;
  /// Where the version begins in `data`. Not 0 only for a small file without holes.
  uint64_t offset = 0;
};

struct Outcome {
  enum class Kind {
    done,         ///< The receiver has answered that it is durable (or has sent or checked the whole file).
    refused,      ///< The receiver has answered with an error. The spool retries later.
    damaged,      ///< The local content cannot be read, or differs from its digest.
    interrupted,  ///< No answer: the link ended, or the operation was cancelled.
    postponed,    ///< This node is short of something, such as descriptors. Nothing was sent.
  };
  Kind kind = Kind::interrupted;
  Error error;  ///< For `refused`, `damaged` and `postponed`.
  /// For `refused`: the step that failed came after the change, which may therefore stand.
  bool maybe_done = false;
  /// What was read for a `put`, or written for a `fetch`. The spool compares the latter with its receipt,
  /// unless it gave a fingerprint. For a `batch`, what is durable in the kept file; a block of zeros then has
  /// a digest of zeros.
  std::optional<Checksum> checksum;
  /// For a `put`: a part of the source was taken for zeros, on the word of its file system.
  bool skipped_holes = false;
  /// For a `directory`: it did not have to be made.
  bool was_there = false;
  Findings findings;
  Sums sums;  ///< All that were wanted.
};

enum class PeerState {
  absent,     ///< No link: not needed, not reachable, or busy.
  connected,  ///< Operations are handed out only in this state.
  refusing,   ///< Wrong key, version or export. Everything queued counts as blocked.
};

/// A receiver that has welcomed the sender.
struct Peer {
  std::string id;  ///< Empty for one of release 1.
  std::string address;
  Capabilities capabilities;
  int64_t clock_ahead_ns = 0;  ///< Of its calendar, at least.
  bool allow_delete = false;
  bool has_earlier_work = false;  ///< It may still carry out what went unanswered on an earlier link.
  bool allow_browse = false;
};

/// 16 random bytes name a spool's temporaries. They change whenever another writer could otherwise share
/// those: a copy of the spool, or a receiver that has been left behind.
struct Writer {
  std::string id;
  /// A receiver that can fence, and has another id than this, is to use `id_elsewhere`. Empty: none is.
  std::string last_receiver;
  std::string id_elsewhere;
};

/// The spool as its sender sees it. Thread-safe; no call waits for a sync.
class Outbox {
 public:
  virtual ~Outbox() = default;

  /// 16 random bytes that identify this spool to receivers for as long as it exists.
  virtual std::string spool_id() const = 0;
  /// What to tell the receiver at `address`.
  virtual Writer writer(const std::string& address) = 0;
  /// Call it with each welcome, before the state `connected`. If the peer is another than the last, finish
  /// every operation first.
  virtual void meet(const Peer& peer) = 0;
  /// The one that was met last, also before a restart. Of that, only its id and its address are known.
  virtual Peer last_peer() = 0;

  /// What the sender has learnt of its receivers' storage, in its own words. The spool keeps it, and has it
  /// on the disk before the next operation is handed out.
  virtual std::string known_storage() = 0;
  virtual void set_known_storage(std::string text) = 0;

  /// `listener` is called on any thread, possibly under the spool's locks, whenever wants_link(), take(),
  /// retries() or a cancellation may have news. It should only post to a loop.
  /// Once a call with an empty function returns, the old listener is not called again.
  virtual void set_listener(std::function<void()> listener) = 0;

  /// Whether there is work, or soon will be. False while paused, unless something is to be fetched.
  virtual bool wants_link() = 0;

  /// While paused, no payload of a `file` or a `batch` should leave, though operations are out.
  virtual bool paused() = 0;

  /// Grows when a person asks to try again now: end any reconnection backoff, and report the outcome of the
  /// next attempt through set_peer_state() even if it is the same as before.
  virtual uint64_t retries() = 0;

  virtual void set_peer_state(PeerState state, std::string cause) = 0;

  /// The operations that are ready. Each that changes a name is durable in the ledger. Each must be finished
  /// exactly once. The spool keeps at most kMaxOperationsOut out, of which at most kMaxLargeOperationsOut
  /// move large content.
  virtual std::vector<Operation> take() = 0;

  /// Opens the content of an operation that is out. For a `file`, an error other than EMFILE, ENFILE or
  /// ENOMEM means `damaged`.
  virtual Result<Content> open(const Operation& operation) = 0;

  virtual void finish(Id operation, Outcome outcome) = 0;
};

constexpr size_t kMaxOperationsOut = 2048;
/// Of those, for a user who waits to see or read the destination.
constexpr size_t kMaxInquiriesOut = 64;
constexpr size_t kMaxLargeOperationsOut = 4;
constexpr uint64_t kLargeContentBytes = kMiB;
constexpr size_t kMaxBatchBlocks = 64;

}  // namespace penstock::spool
