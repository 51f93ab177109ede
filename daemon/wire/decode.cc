// Protocol Buffers to commands, with every limit that a peer must keep.

#include <algorithm>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/wire/peer.pb.h"
#include "wire/messages.h"

namespace penstock::wire {
namespace {

Failure malformed(std::string_view what) { return fail(EPROTO, "the peer sent {}", what); }

Result<Digest> get_digest(const std::string& raw) {
  if (const std::optional<Digest> digest = Digest::from_raw(raw)) return *digest;
  return malformed("a digest of the wrong length");
}

Result<Sums> get_sums(const std::string& encoded) {
  if (std::optional<Sums> sums = Sums::decode(encoded)) return std::move(*sums);
  return malformed("a checksum of an unknown kind or of the wrong length");
}

Result<std::vector<Stamp>> get(google::protobuf::RepeatedPtrField<pb::Stamp>& from) {
  if (static_cast<size_t>(from.size()) > Stamp::kMost) return malformed("too many names to compare");
  std::vector<Stamp> stamps;
  stamps.reserve(from.size());
  for (pb::Stamp& stamp : from)
    stamps.push_back({std::move(*stamp.mutable_path()), stamp.mode(), stamp.size_bytes(), stamp.mtime_ns(),
                      stamp.target()});
  return stamps;
}

Result<SentContent> get(const pb::SentContent& from) {
  const Digest digest = TRY(get_digest(from.digest()));
  return SentContent{from.size_bytes(), from.mtime_ns(), digest};
}

Result<KeptName> get(const pb::KeptName& from) {
  if (from.writer_id().size() != kSpoolIdBytes) return malformed("a kept file without a writer id");
  return KeptName{from.writer_id(), from.id()};
}

Result<Extension> get(const pb::Extension& from, uint64_t size_bytes) {
  const SentContent of = TRY(get(from.of()));
  if (of.size_bytes > size_bytes) return malformed("an extension that makes its file shorter");
  const Digest digest = TRY(get_digest(from.digest()));
  return Extension{of, digest};
}

Result<Precondition> get(const pb::Precondition& from) {
  if (static_cast<size_t>(from.own_size()) > Precondition::kMostOwn) return malformed("too many contents");
  Precondition precondition{.newer_from_ns = from.newer_from_ns()};
  precondition.foreign_up_to_bytes =
      from.foreign_may_go() ? std::optional(from.foreign_up_to_bytes()) : std::nullopt;
  for (const pb::SentContent& own : from.own()) precondition.own.push_back(TRY(get(own)));
  return precondition;
}

Result<Provenance> get_provenance(const pb::Request& from) {
  if (static_cast<size_t>(from.former_owners_size()) > Provenance::kMostFormerOwners ||
      static_cast<size_t>(from.directory_owners_size()) > Provenance::kMostDirectoryOwners) {
    return malformed("too many owners");
  }
  Provenance provenance{from.has_umask() ? std::optional(from.unmasked_permissions()) : std::nullopt,
                        from.group_chosen(),
                        {from.former_owners().begin(), from.former_owners().end()}};
  provenance.continues_file = from.continues_file();
  for (const pb::DirectoryOwner& owner : from.directory_owners()) {
    if (owner.levels_up() > kMaxPathBytes) return malformed("a directory beyond the longest path");
    provenance.directory_owners.push_back(
        {owner.uid(), static_cast<uint16_t>(owner.levels_up()), owner.of_source()});
  }
  return provenance;
}

Result<std::vector<std::string>> get(const pb::Merge& from) {
  const auto is_too_long = [](const std::string& pattern) { return pattern.size() > kMaxNameBytes; };
  if (static_cast<size_t>(from.last_size()) > kMaxMarkerPatterns ||
      std::ranges::any_of(from.last(), is_too_long)) {
    return malformed("too many patterns, or one that is too long");
  }
  return std::vector<std::string>(from.last().begin(), from.last().end());
}

Result<Request> get(pb::Request& from) {
  if (from.id() == 0) return malformed("a request without an id");
  if (from.action() < static_cast<uint32_t>(Action::file) ||
      from.action() > static_cast<uint32_t>(Action::compare)) {
    return malformed("an unknown action");
  }
  if (from.size_bytes() > kMaxFileBytes || !fits_within(from.offset(), from.length(), kMaxFileBytes)) {
    return malformed("a size or an offset beyond the largest file");
  }
  Request request{
      .id = from.id(),
      .action = static_cast<Action>(from.action()),
      .path = std::move(*from.mutable_path()),
      .source = from.source(),
      .attributes = {from.mode(), from.owner_uid(), from.owner_gid(), from.atime_ns(), from.mtime_ns()},
      .user = {from.user_uid(), from.user_gid()},
      .replaces_removed = from.replaces_removed(),
      .unconfirmed = from.unconfirmed(),
      .version = from.version(),
      .size_bytes = from.size_bytes(),
      .offset = from.offset(),
      .provenance = TRY(get_provenance(from)),
      .fenced_writer = from.fenced_writer(),
      .length = from.length(),
      .rehearsal = from.rehearsal(),
      .cursor = from.cursor(),
      .wanted_sums = SumKinds::known_in(from.wanted_sums()),
      .source_inode = from.source_inode()};
  // They are only for the log, and may be of kinds that a later release has added.
  request.sums = Sums::decode(from.sums()).value_or(Sums());
  request.stamps = TRY(get(*from.mutable_stamps()));
  if (from.has_fingerprint()) {
    const pb::Fingerprint& print = from.fingerprint();
    request.fingerprint =
        Fingerprint{print.identity(), print.size_bytes(), print.mtime_ns(), print.ctime_ns()};
  }
  if ((request.action == Action::digests || request.action == Action::map) && !request.fingerprint)
    return malformed("a request about a file without its fingerprint");
  if (request.action == Action::digests &&
      (request.offset % kBlockBytes != 0 || request.length > Findings::kMostBlocks * kBlockBytes))
    return malformed("a request for too many digests, or for a part of a block");
  if (from.has_kept()) request.kept = TRY(get(from.kept()));
  if ((request.action == Action::keep || request.action == Action::release) && !request.kept)
    return malformed("a request about a kept file that names none");
  if (from.has_extension()) request.extension = TRY(get(from.extension(), request.size_bytes));
  if ((request.action == Action::fence || request.action == Action::witness) &&
      request.fenced_writer.size() != kSpoolIdBytes) {
    return malformed("a fence or a witness without a writer id");
  }
  if (from.has_precondition()) request.precondition = TRY(get(from.precondition()));
  if (from.has_merge()) request.merge_last = TRY(get(from.merge()));
  if (!from.digest().empty()) request.digest = TRY(get_digest(from.digest()));
  return request;
}

Result<Command> get_request(pb::Request& from, size_t payload_bytes) {
  Request request = TRY(get(from));
  if (request.action == Action::file && !fits_within(request.offset, request.size_bytes, payload_bytes)) {
    return malformed("a file outside its message");
  }
  if (request.rehearsal) return malformed("a rehearsal that is no stream");
  if ((request.action == Action::file || request.action == Action::verify) && !request.digest) {
    return malformed("a file without a digest");
  }
  return request;
}

Result<Command> get(pb::Begin& from) {
  Begin begin{TRY(get(*from.mutable_request())),
              from.resume(),
              from.growing(),
              from.dense(),
              from.batch(),
              from.kept_is_new()};
  if (begin.request.action != Action::file) return malformed("a stream that is not a file");
  if (begin.batch && (!begin.growing || begin.resume)) return malformed("a batch of the wrong kind");
  return begin;
}

Result<Command> get(const pb::EndBatch& from) {
  const auto is_beyond = [](uint64_t index) { return index >= kMaxFileBytes / kBlockBytes; };
  if (static_cast<size_t>(from.sent_before_size()) > kMaxRanges ||
      std::ranges::any_of(from.sent_before(), is_beyond))
    return malformed("too many blocks, or one beyond the largest file");
  return EndBatch{from.version(), from.id(), {from.sent_before().begin(), from.sent_before().end()}};
}

Result<std::vector<Extent>> get(const google::protobuf::RepeatedPtrField<pb::Range>& from) {
  if (static_cast<size_t>(from.size()) > kMaxRanges) return malformed("too many ranges");
  std::vector<Extent> ranges;
  for (const pb::Range& range : from) {
    if (!fits_within(range.offset(), range.length(), kMaxFileBytes))
      return malformed("a range beyond the largest file");
    ranges.push_back({range.offset(), range.length()});
  }
  return ranges;
}

Result<std::vector<Block>> get_blocks(const std::string& encoded) {
  std::optional<std::vector<Block>> blocks = decode_blocks(encoded);
  if (!blocks || blocks->size() > kMaxInventoryBlocks) return malformed("an inventory of the wrong length");
  for (const Block& block : *blocks) {
    if (block.index >= kMaxFileBytes / kBlockBytes) return malformed("a block beyond the largest file");
  }
  return std::move(*blocks);
}

/// Its name may reach a program that joins it to a path.
Result<Sighting> get(const pb::Sighting& from) {
  const std::string& name = from.name();
  if (name.find('/') != std::string::npos || !check_path(name) || from.target().size() > kMaxPathBytes ||
      from.size_bytes() > INT64_MAX)
    return malformed("an entry that no directory can have");
  return Sighting{name,
                  {from.mode(), from.uid(), from.gid(), from.atime_ns(), from.mtime_ns()},
                  from.identity(),
                  from.size_bytes(),
                  from.allocated_bytes(),
                  from.ctime_ns(),
                  from.links(),
                  from.target(),
                  from.has_stand_in_owner(),
                  from.has_stand_in_group()};
}

Result<Findings> get(const pb::Findings& from) {
  Findings findings{.lacks_directory = from.lacks_directory()};
  if (from.has_cursor()) findings.cursor = from.cursor();
  for (const pb::Sighting& sighting : from.sightings()) findings.sightings.push_back(TRY(get(sighting)));
  findings.blocks = TRY(get_blocks(from.blocks()));
  findings.data = TRY(get(from.data()));
  std::ranges::transform(from.likenesses(), std::back_inserter(findings.likenesses), likeness_of);
  return findings;
}

Result<Command> get(const pb::Borrow& from) {
  Borrow borrow{from.version()};
  if (from.has_from()) borrow.from = TRY(get(from.from()));
  borrow.ranges = TRY(get(from.ranges()));
  return borrow;
}

Result<Command> get(const pb::Data& from, size_t payload_bytes) {
  if (from.length() == 0 || !fits_within(from.payload_offset(), from.length(), payload_bytes)) {
    return malformed("data outside its message");
  }
  if (!fits_within(from.offset(), from.length(), kMaxFileBytes))
    return malformed("data beyond the largest file");
  return Data{from.stream(), from.offset(), from.length(), from.payload_offset()};
}

Result<Command> get(const pb::ClearRange& from) {
  if (!fits_within(from.offset(), from.length(), kMaxFileBytes))
    return malformed("a range beyond the largest file");
  return Clear{from.version(), from.offset(), from.length()};
}

Result<Command> get(const pb::Answer& from) {
  if (from.kind() < static_cast<uint32_t>(AnswerKind::done) ||
      from.kind() > static_cast<uint32_t>(AnswerKind::stopped)) {
    return malformed("an unknown kind of answer");
  }
  // The code may reach a program through FUSE, which takes nothing but an errno value.
  const int code = from.code() > 0 && from.code() <= EHWPOISON ? from.code() : EIO;
  const std::string_view cause = std::string_view(from.cause()).substr(0, kMaxCauseBytes);
  Answer answer{.id = from.id(),
                .kind = static_cast<AnswerKind>(from.kind()),
                .error = {code, printable_message(cause)},
                .maybe_done = from.maybe_done(),
                .was_there = from.was_there()};
  if (from.has_findings()) answer.findings = TRY(get(from.findings()));
  if (!from.digest().empty()) answer.digest = TRY(get_digest(from.digest()));
  answer.sums = TRY(get_sums(from.sums()));
  return answer;
}

Result<Command> get(const pb::Inventory& from) {
  std::vector<Block> blocks = TRY(get_blocks(from.blocks()));
  return Inventory{from.id(), std::move(blocks), from.last()};
}

Result<Command> get(pb::Command& from, size_t payload_bytes) {
  switch (from.kind_case()) {
    case pb::Command::kHello: {
      const pb::Hello& hello = from.hello();
      return Hello{hello.version(),
                   hello.oldest_version(),
                   hello.writer_id(),
                   hello.export_name(),
                   hello.subdirectory(),
                   hello.node(),
                   hello.probe(),
                   {hello.capabilities()},
                   hello.spool_id(),
                   hello.last_receiver(),
                   hello.writer_id_elsewhere(),
                   hello.has_standby(),
                   hello.wants_witness() ? std::optional(hello.witness_unless()) : std::nullopt};
    }
    case pb::Command::kRequest:
      return get_request(*from.mutable_request(), payload_bytes);
    case pb::Command::kBegin:
      return get(*from.mutable_begin());
    case pb::Command::kData:
      return get(from.data(), payload_bytes);
    case pb::Command::kClearRange:
      return get(from.clear_range());
    case pb::Command::kEnd:
      return End{from.end().version(), TRY(get_digest(from.end().digest()))};
    case pb::Command::kEndBatch:
      return get(from.end_batch());
    case pb::Command::kBorrow:
      return get(from.borrow());
    case pb::Command::kDrop:
      return Drop{from.drop().version(),
                  from.drop().path(),
                  {from.drop().user_uid(), from.drop().user_gid()},
                  from.drop().keeps_temporary()};
    case pb::Command::kCancel:
      return Cancel{from.cancel().id()};
    case pb::Command::kWelcome: {
      const pb::Welcome& welcome = from.welcome();
      return Welcome{welcome.version(),        welcome.free_bytes(),
                     {welcome.capabilities()}, welcome.receiver_id().substr(0, kMaxNameBytes),
                     welcome.time_ns(),        welcome.allow_delete(),
                     welcome.early(),          welcome.storage_id().substr(0, kMaxNameBytes),
                     welcome.allow_browse(),   static_cast<FileSystemKind>(welcome.file_system())};
    }
    case pb::Command::kAnswer:
      return get(from.answer());
    case pb::Command::kInventory:
      return get(from.inventory());
    case pb::Command::kYield:
      return Yield{from.yield().when_idle()};
    case pb::Command::kPing:
      return Ping{from.ping().number()};
    case pb::Command::kPong:
      return Pong{from.pong().number()};
    case pb::Command::kStall:
      return Stall{printable_message(std::string_view(from.stall().cause()).substr(0, kMaxCauseBytes))};
    case pb::Command::KIND_NOT_SET:
      break;
  }
  return malformed("an unknown command");
}

}  // namespace

Result<std::vector<Command>> decode(std::string_view commands, size_t payload_bytes) {
  pb::Batch batch;
  if (!batch.ParseFromArray(commands.data(), static_cast<int>(commands.size()))) {
    return malformed("commands that cannot be decoded");
  }
  if (static_cast<size_t>(batch.commands_size()) > kMaxCommandsPerMessage) {
    return malformed("too many commands in one message");
  }
  std::vector<Command> decoded;
  decoded.reserve(batch.commands_size());
  for (pb::Command& command : *batch.mutable_commands()) decoded.push_back(TRY(get(command, payload_bytes)));
  return decoded;
}

Result<> check_path(std::string_view path) {
  if (path.size() > kMaxPathBytes) {
    return fail(ENAMETOOLONG, "the path is longer than {} bytes. Give it a shorter name.", kMaxPathBytes);
  }
  bool plain = !path.ends_with('/') && path.find('\0') == std::string_view::npos;
  while (plain && !path.empty()) {
    const std::string_view name = pop_component(path);
    plain = !name.empty() && name != "." && name != "..";
    if (name.size() > kMaxNameBytes) {
      return fail(ENAMETOOLONG, "a name is longer than {} bytes. Give it a shorter one.", kMaxNameBytes);
    }
    if (name.starts_with(kTemporaryPrefix)) {
      return fail(EINVAL, "names that begin with {} are reserved. Give it another name.", kTemporaryPrefix);
    }
  }
  if (plain) return {};
  return fail(EINVAL, "the path could lead out of the export. Use a relative one without \".\" or \"..\".");
}

}  // namespace penstock::wire
