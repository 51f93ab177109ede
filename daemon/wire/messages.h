#pragma once

// The commands of the peer protocol as plain values. docs/internals/protocol.md describes the exchanges.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/attributes.h"
#include "base/capabilities.h"
#include "base/digest.h"
#include "base/file_system_kind.h"
#include "base/findings.h"
#include "base/kept_name.h"
#include "base/precondition.h"
#include "base/stamp.h"
#include "base/sums.h"

namespace penstock::wire {

constexpr uint32_t kVersion = 1;
constexpr size_t kSpoolIdBytes = 16;
constexpr size_t kMaxCommandsPerMessage = 1024;
/// Keeps an Inventory well inside one message.
constexpr size_t kMaxInventoryBlocks = 2048;
/// The same for a Borrow and an EndBatch.
constexpr size_t kMaxRanges = 1024;
/// The same for a page of a listing. Each entry counts with its name and this much.
constexpr size_t kMaxPageBytes = 56 * kKiB;
constexpr size_t kSightingBytes = 112;
constexpr size_t kMaxCauseBytes = 4 * kKiB;
/// Requests, open streams and their queued steps that one link may have at the receiver.
constexpr size_t kMaxOutstanding = 4096;

// From the sender.

/// The first command on a link. Answered by Welcome, or by an Answer with id 0.
struct Hello {
  uint32_t version = kVersion;         ///< The newest that the sender speaks.
  uint32_t oldest_version = kVersion;  ///< And the oldest.
  std::string writer_id;               ///< Names its temporaries. No two senders have the same.
  std::string export_name;
  std::string subdirectory;  ///< All paths are relative to it.
  std::string node;          ///< The sender's host name, for people.
  bool probe = false;        ///< Only check: displace no link, and close after the reply.
  Capabilities capabilities;
  std::string spool_id;  ///< For people. Release 1 gives none: its writer id serves.
  /// If this is set and is not the receiver's id, the next takes the place of `writer_id`.
  std::string last_receiver;
  std::string writer_id_elsewhere;
  /// The sender has other addresses, so an export that has become unusable ends the link instead of refusing.
  bool has_standby = false;
  /// For a probe: unless this is its storage id, the receiver keeps a witness in the export, and the link
  /// open.
  std::optional<std::string> witness_unless;
  bool operator==(const Hello&) const = default;
};

/// These numbers are on the wire.
enum class Action : uint32_t {
  file = 1,
  directory = 2,
  symlink = 3,
  link = 4,
  rename = 5,
  remove = 6,
  attributes = 7,
  fetch = 8,
  verify = 9,
  check = 10,  ///< Needs Capability::check.
  fence = 11,  ///< Needs Capability::fence.
  keep = 12,   ///< Gives the file a second name, that of `kept`. Needs Capability::blocks, as does the next.
  release = 13,  ///< Removes `kept`.
  witness = 14,  ///< Looks for the witness of `fenced_writer`. Needs Capability::storage_check.
  measure = 15,  ///< Writes, syncs and removes a temporary of `size_bytes`. Needs Capability::bench.
  // These need Capability::browse, and are answered with Findings.
  look = 16,     ///< At what has the path.
  list = 17,     ///< One page of a directory, from `cursor` on.
  digests = 18,  ///< Of the blocks in a range of the file with `fingerprint`.
  map = 19,      ///< Where that file has data, from `offset` on.

  compare = 20,  ///< How what has their paths stands to `stamps`. Needs Capability::compare.
};

inline bool is_browsing(Action action) { return action >= Action::look && action <= Action::map; }

/// For a file that is to grow in place. Only the blocks from the one in which `of` ends are sent.
struct Extension {
  SentContent of;
  Digest digest;  ///< That of a file with just those blocks.

  uint64_t start() const { return round_down(of.size_bytes, kBlockBytes); }
};

/// One operation; it gets one Answer. Action::file has its whole content in the message's payload.
struct Request {
  uint64_t id = 0;  ///< Chosen by the sender; not 0.
  Action action = Action::file;
  std::string path;
  std::string
      source;  ///< The existing path for `link` and `rename`; a link's target for `symlink` and `check`.
  Attributes attributes;
  User user;
  bool replaces_removed = false;  ///< It stands in for the removal of what has the name.
  bool unconfirmed = false;       ///< What is to be removed never got its Answer, and may be somebody else's.
  uint64_t version = 0;           ///< With the writer id, names the temporary if one is needed.
  uint64_t size_bytes = 0;
  std::optional<Digest> digest;
  /// For `file`, where the content starts in the payload; for `fetch`, where to start in the file.
  uint64_t offset = 0;
  std::optional<Precondition> precondition;
  Provenance provenance;
  /// For `fence`: the writer id under which the request with this path and version went unanswered.
  std::string fenced_writer;
  /// For the `rename` of a directory: it may merge with one that has content, and names that match these
  /// patterns then go last. Needs Capability::merge.
  std::optional<std::vector<std::string>> merge_last;

  // These need Capability::blocks.
  /// A batch writes to it and a `fetch` reads it. Any other stream starts out with its content.
  std::optional<KeptName> kept;
  /// For `fetch`: no more than this, whatever the size of the file. 0: the rest of a file of `size_bytes`.
  uint64_t length = 0;
  std::optional<Extension> extension;

  /// For a stream: it is verified and synced, and then removed instead of published. Needs Capability::bench.
  bool rehearsal = false;

  // These need Capability::browse.
  /// The file that is to be read, with the user's own rights. It is refused if it is another, or changes.
  std::optional<Fingerprint> fingerprint;
  uint64_t cursor = 0;

  /// For `file` and `verify`: those that the Answer is to have. Needs Capability::sums.
  SumKinds wanted_sums;
  /// For the commit log. The receiver takes those of a `file` itself.
  Sums sums;
  std::vector<Stamp> stamps;
  /// Of the source of a `put`. A file with that number may be the source itself, which may be about to be
  /// removed.
  uint64_t source_inode = 0;
};

/// Opens the stream of `request.version`, or takes it over. Its Answer follows End, or comes early and ends
/// the stream.
struct Begin {
  Request request;
  bool resume = false;       ///< Keep what the temporary holds and report it in an Inventory.
  bool growing = false;      ///< The size is not known yet, and no End will follow.
  bool dense = false;        ///< The file has no holes, so its space may be reserved.
  bool batch = false;        ///< Some whole blocks of a growing file follow, and then EndBatch.
  bool kept_is_new = false;  ///< A batch makes its kept file, out of the temporary if there is one.
};

/// A piece of a file, in the message's payload. Pieces ascend from each Begin or fetch on.
struct Data {
  uint64_t stream = 0;  ///< Toward the receiver, the version; toward the sender, the id of the fetch.
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t payload_offset = 0;
};

/// Turns a range of a resumed temporary back into zeros.
struct Clear {
  uint64_t version = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
};

/// The end of a stream's file: verify it and publish it.
struct End {
  uint64_t version = 0;
  Digest digest;
};

/// Ends the batch that `id` began. With a kept file, an Inventory of what is durable there comes before the
/// Answer.
struct EndBatch {
  uint64_t version = 0;
  uint64_t id = 0;
  std::vector<uint64_t> sent_before;  ///< Blocks to report besides those of this batch.
};

/// Fills ranges of the temporary from a file that the receiver has. What that lacks becomes zeros.
struct Borrow {
  uint64_t version = 0;
  std::optional<KeptName> from;  ///< Otherwise the file that has the stream's path.
  std::vector<Extent> ranges;
};

/// Ends a stream, if it is open, and removes the temporary beside `path`. Not answered.
struct Drop {
  uint64_t version = 0;
  std::string path;
  User user;
  bool keeps_temporary = false;  ///< For a later stream to resume. An older receiver removes it all the same.
};

/// Ends a fetch early. It is still answered.
struct Cancel {
  uint64_t id = 0;
};

/// The reply to a Ping, on the same link. It answers all earlier ones too.
struct Pong {
  uint64_t number = 0;
};

// From the receiver, as is Data.

struct Welcome {
  uint32_t version = kVersion;  ///< The one that both will speak.
  uint64_t free_bytes = 0;
  Capabilities capabilities;  ///< Those that both have. Release 1 gives none, nor any of the following.
  std::string receiver_id;    ///< The same after a restart, and another for every other receiver.
  int64_t time_ns = 0;        ///< By the receiver's calendar.
  bool allow_delete = false;
  /// It comes only to tell of a stall, and work of the writer's earlier link may still be under way.
  bool early = false;
  /// Two exports with the same one are the same directory; the reverse need not hold. Empty if it is unknown.
  std::string storage_id;
  bool allow_browse = false;
  FileSystemKind file_system = FileSystemKind::unknown;  ///< Of the directory that the files go to.
};

/// These numbers are on the wire. None is 0, so that an empty Answer cannot read as success.
enum class AnswerKind : uint32_t {
  done = 1,      ///< Durable; or sent or checked in full.
  refused = 2,   ///< See `error`.
  mismatch = 3,  ///< What arrived does not have the digest. A stream stays open for another Begin.
  stopped = 4,   ///< A fetch was cut short by Cancel or Yield.
};

struct Answer {
  uint64_t id = 0;
  AnswerKind kind = AnswerKind::refused;
  Error error;
  bool maybe_done = false;  ///< For a refusal: the step that failed came after the change, which may stand.
  std::optional<Findings> findings;
  /// For a `fetch` with a fingerprint, done or stopped: digest_of_blocks() of what was sent.
  std::optional<Digest> digest;
  bool was_there = false;  ///< For a `directory`: it did not have to be made.
  Sums sums;
};

inline Digest digest_of_blocks(std::vector<Block> blocks) { return Checksum{0, std::move(blocks)}.digest(); }

/// What a resumed temporary holds, ascending. A block of zeros that are really stored has kStoredZeros.
struct Inventory {
  uint64_t id = 0;
  std::vector<Block> blocks;
  bool last = true;
};
constexpr Digest kStoredZeros{};

/// Others wait for a window: start nothing new, collect the answers, close, and get back in line.
struct Yield {
  bool when_idle = false;  ///< Only close as soon as there is no work.
};

/// Asks whether the sender is still on this link. Numbers ascend from 1.
struct Ping {
  uint64_t number = 0;
};

/// The export's file system does not answer; or, without a cause, it does again.
struct Stall {
  std::string cause;
};

using Command = std::variant<Hello, Request, Begin, Data, Clear, End, Drop, Cancel, Pong, Welcome, Answer,
                             Inventory, Yield, Ping, Stall, EndBatch, Borrow>;

/// The commands of a message are such encodings, joined.
std::string encode(const Command& command);

/// At least encode(request).size(), and the same for a Begin, whatever its numbers and digest.
size_t encoded_size_bound(const Request& request);

/// Decodes the commands of a message that has `payload_bytes` of payload, or fails with EPROTO. Every range
/// in the result lies inside that payload and inside kMaxFileBytes. Paths are not checked: a bad one costs
/// its operation, not the link.
Result<std::vector<Command>> decode(std::string_view commands, size_t payload_bytes);

/// Whether a peer may use `path` inside an export. The error gives cause and remedy.
Result<> check_path(std::string_view path);

}  // namespace penstock::wire
