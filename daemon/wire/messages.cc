#include "wire/messages.h"

#include <algorithm>

#include "base/path.h"
#include "base/patterns.h"
#include "base/text.h"
#include "peer.pb.h"

namespace penstock::wire {
namespace {

void put(const SentContent& from, pb::SentContent& to) {
  to.set_size_bytes(from.size_bytes);
  to.set_mtime_ns(from.mtime_ns);
  to.set_digest(std::string(from.digest.raw()));
}

void put(const KeptName& from, pb::KeptName& to) {
  to.set_writer_id(from.writer_id);
  to.set_id(from.id);
}

void put(const Precondition& from, pb::Precondition& to) {
  for (const SentContent& content : from.own) put(content, *to.add_own());
  to.set_foreign_may_go(from.foreign_up_to_bytes.has_value());
  to.set_foreign_up_to_bytes(from.foreign_up_to_bytes.value_or(0));
  to.set_newer_from_ns(from.newer_from_ns);
}

void put(const Provenance& from, pb::Request& to) {
  to.set_has_umask(from.unmasked_permissions.has_value());
  to.set_unmasked_permissions(from.unmasked_permissions.value_or(0));
  to.set_group_chosen(from.group_chosen);
  to.set_continues_file(from.continues_file);
  to.mutable_former_owners()->Add(from.former_owners.begin(), from.former_owners.end());
  for (const DirectoryOwner& owner : from.directory_owners) {
    pb::DirectoryOwner& entry = *to.add_directory_owners();
    entry.set_uid(owner.uid);
    entry.set_levels_up(owner.levels_up);
    entry.set_of_source(owner.of_source);
  }
}

void put(Extent from, pb::Range& to) {
  to.set_offset(from.offset);
  to.set_length(from.length);
}

void put(const Fingerprint& from, pb::Fingerprint& to) {
  to.set_identity(from.identity);
  to.set_size_bytes(from.size_bytes);
  to.set_mtime_ns(from.mtime_ns);
  to.set_ctime_ns(from.ctime_ns);
}

void put(const Sighting& from, pb::Sighting& to) {
  to.set_name(from.name);
  to.set_mode(from.attributes.mode);
  to.set_uid(from.attributes.uid);
  to.set_gid(from.attributes.gid);
  to.set_atime_ns(from.attributes.atime_ns);
  to.set_mtime_ns(from.attributes.mtime_ns);
  to.set_ctime_ns(from.ctime_ns);
  to.set_identity(from.identity);
  to.set_size_bytes(from.size_bytes);
  to.set_allocated_bytes(from.allocated_bytes);
  to.set_links(from.links);
  to.set_target(from.target);
  to.set_has_stand_in_owner(from.has_stand_in_owner);
  to.set_has_stand_in_group(from.has_stand_in_group);
}

void put(const Findings& from, pb::Findings& to) {
  for (const Sighting& sighting : from.sightings) put(sighting, *to.add_sightings());
  to.set_lacks_directory(from.lacks_directory);
  if (from.cursor) to.set_cursor(*from.cursor);
  to.set_blocks(encode_blocks(from.blocks));
  for (const Extent& range : from.data) put(range, *to.add_data());
}

void put(const Request& from, pb::Request& to) {
  to.set_id(from.id);
  to.set_action(static_cast<uint32_t>(from.action));
  to.set_path(from.path);
  if (!from.source.empty()) to.set_source(from.source);
  to.set_mode(from.attributes.mode);
  to.set_owner_uid(from.attributes.uid);
  to.set_owner_gid(from.attributes.gid);
  to.set_atime_ns(from.attributes.atime_ns);
  to.set_mtime_ns(from.attributes.mtime_ns);
  to.set_user_uid(from.user.uid);
  to.set_user_gid(from.user.gid);
  to.set_replaces_removed(from.replaces_removed);
  to.set_unconfirmed(from.unconfirmed);
  to.set_version(from.version);
  to.set_size_bytes(from.size_bytes);
  if (from.digest) to.set_digest(std::string(from.digest->raw()));
  to.set_offset(from.offset);
  if (from.precondition) put(*from.precondition, *to.mutable_precondition());
  put(from.provenance, to);
  if (!from.fenced_writer.empty()) to.set_fenced_writer(from.fenced_writer);
  if (from.merge_last)
    to.mutable_merge()->mutable_last()->Add(from.merge_last->begin(), from.merge_last->end());
  if (from.kept) put(*from.kept, *to.mutable_kept());
  to.set_length(from.length);
  to.set_rehearsal(from.rehearsal);
  if (from.fingerprint) put(*from.fingerprint, *to.mutable_fingerprint());
  to.set_cursor(from.cursor);
  if (from.extension) {
    put(from.extension->of, *to.mutable_extension()->mutable_of());
    to.mutable_extension()->set_digest(std::string(from.extension->digest.raw()));
  }
}

struct Encoder {
  pb::Command& command;

  void operator()(const Hello& from) const {
    pb::Hello& to = *command.mutable_hello();
    to.set_version(from.version);
    to.set_oldest_version(from.oldest_version);
    to.set_writer_id(from.writer_id);
    to.set_export_name(from.export_name);
    to.set_subdirectory(from.subdirectory);
    to.set_node(from.node);
    to.set_probe(from.probe);
    to.set_capabilities(from.capabilities.bits);
    to.set_spool_id(from.spool_id);
    to.set_last_receiver(from.last_receiver);
    to.set_writer_id_elsewhere(from.writer_id_elsewhere);
    to.set_has_standby(from.has_standby);
    to.set_wants_witness(from.witness_unless.has_value());
    to.set_witness_unless(from.witness_unless.value_or(""));
  }
  void operator()(const Request& from) const { put(from, *command.mutable_request()); }
  void operator()(const Begin& from) const {
    pb::Begin& to = *command.mutable_begin();
    put(from.request, *to.mutable_request());
    to.set_resume(from.resume);
    to.set_growing(from.growing);
    to.set_dense(from.dense);
    to.set_batch(from.batch);
    to.set_kept_is_new(from.kept_is_new);
  }
  void operator()(const EndBatch& from) const {
    pb::EndBatch& to = *command.mutable_end_batch();
    to.set_version(from.version);
    to.set_id(from.id);
    to.mutable_sent_before()->Add(from.sent_before.begin(), from.sent_before.end());
  }
  void operator()(const Borrow& from) const {
    pb::Borrow& to = *command.mutable_borrow();
    to.set_version(from.version);
    if (from.from) put(*from.from, *to.mutable_from());
    for (const Extent& range : from.ranges) put(range, *to.add_ranges());
  }
  void operator()(const Data& from) const {
    pb::Data& to = *command.mutable_data();
    to.set_stream(from.stream);
    to.set_offset(from.offset);
    to.set_length(from.length);
    to.set_payload_offset(from.payload_offset);
  }
  void operator()(const Clear& from) const {
    pb::ClearRange& to = *command.mutable_clear_range();
    to.set_version(from.version);
    to.set_offset(from.offset);
    to.set_length(from.length);
  }
  void operator()(const End& from) const {
    command.mutable_end()->set_version(from.version);
    command.mutable_end()->set_digest(std::string(from.digest.raw()));
  }
  void operator()(const Drop& from) const {
    pb::Drop& to = *command.mutable_drop();
    to.set_version(from.version);
    to.set_path(from.path);
    to.set_user_uid(from.user.uid);
    to.set_user_gid(from.user.gid);
  }
  void operator()(const Cancel& from) const { command.mutable_cancel()->set_id(from.id); }
  void operator()(const Welcome& from) const {
    pb::Welcome& to = *command.mutable_welcome();
    to.set_version(from.version);
    to.set_free_bytes(from.free_bytes);
    to.set_capabilities(from.capabilities.bits);
    to.set_receiver_id(from.receiver_id);
    to.set_time_ns(from.time_ns);
    to.set_allow_delete(from.allow_delete);
    to.set_early(from.early);
    to.set_storage_id(from.storage_id);
    to.set_allow_browse(from.allow_browse);
  }
  void operator()(const Answer& from) const {
    pb::Answer& to = *command.mutable_answer();
    to.set_id(from.id);
    to.set_kind(static_cast<uint32_t>(from.kind));
    if (from.findings) put(*from.findings, *to.mutable_findings());
    if (from.digest) to.set_digest(std::string(from.digest->raw()));
    to.set_was_there(from.was_there);
    if (from.kind == AnswerKind::done) return;
    to.set_code(from.error.code);
    to.set_maybe_done(from.maybe_done);
    // The cause and the remedy follow the names, which may be long: it is the middle that goes.
    const std::string& cause = from.error.message;
    const size_t half = kMaxCauseBytes / 2 - 2;
    to.set_cause(cause.size() <= kMaxCauseBytes
                     ? cause
                     : cause.substr(0, half) + "..." + cause.substr(cause.size() - half));
  }
  void operator()(const Inventory& from) const {
    pb::Inventory& to = *command.mutable_inventory();
    to.set_id(from.id);
    to.set_blocks(encode_blocks(from.blocks));
    to.set_last(from.last);
  }
  void operator()(const Yield& from) const { command.mutable_yield()->set_when_idle(from.when_idle); }
  void operator()(const Ping& from) const { command.mutable_ping()->set_number(from.number); }
  void operator()(const Pong& from) const { command.mutable_pong()->set_number(from.number); }
  void operator()(const Stall& from) const {
    command.mutable_stall()->set_cause(from.cause.substr(0, kMaxCauseBytes));
  }
};

Failure malformed(std::string_view what) { return fail(EPROTO, "the peer sent {}", what); }

bool fits(uint64_t offset, uint64_t length, uint64_t limit) {
  return offset <= limit && length <= limit - offset;
}

Result<Digest> get_digest(const std::string& raw) {
  if (const std::optional<Digest> digest = Digest::from_raw(raw)) return *digest;
  return malformed("a digest of the wrong length");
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
      from.action() > static_cast<uint32_t>(Action::map)) {
    return malformed("an unknown action");
  }
  if (from.size_bytes() > kMaxFileBytes || !fits(from.offset(), from.length(), kMaxFileBytes)) {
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
      .cursor = from.cursor()};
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
  if (request.action == Action::file && !fits(request.offset, request.size_bytes, payload_bytes)) {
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
    if (!fits(range.offset(), range.length(), kMaxFileBytes))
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
  return findings;
}

Result<Command> get(const pb::Borrow& from) {
  Borrow borrow{from.version()};
  if (from.has_from()) borrow.from = TRY(get(from.from()));
  borrow.ranges = TRY(get(from.ranges()));
  return borrow;
}

Result<Command> get(const pb::Data& from, size_t payload_bytes) {
  if (from.length() == 0 || !fits(from.payload_offset(), from.length(), payload_bytes)) {
    return malformed("data outside its message");
  }
  if (!fits(from.offset(), from.length(), kMaxFileBytes)) return malformed("data beyond the largest file");
  return Data{from.stream(), from.offset(), from.length(), from.payload_offset()};
}

Result<Command> get(const pb::ClearRange& from) {
  if (!fits(from.offset(), from.length(), kMaxFileBytes)) return malformed("a range beyond the largest file");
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
      return Drop{
          from.drop().version(), from.drop().path(), {from.drop().user_uid(), from.drop().user_gid()}};
    case pb::Command::kCancel:
      return Cancel{from.cancel().id()};
    case pb::Command::kWelcome: {
      const pb::Welcome& welcome = from.welcome();
      return Welcome{welcome.version(),        welcome.free_bytes(),
                     {welcome.capabilities()}, welcome.receiver_id().substr(0, kMaxNameBytes),
                     welcome.time_ns(),        welcome.allow_delete(),
                     welcome.early(),          welcome.storage_id().substr(0, kMaxNameBytes),
                     welcome.allow_browse()};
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

std::string encode(const Command& command) {
  pb::Batch batch;
  std::visit(Encoder{*batch.add_commands()}, command);
  return batch.SerializeAsString();
}

size_t encoded_size_bound(const Request& request) {
  const size_t owners = request.provenance.former_owners.size() + request.provenance.directory_owners.size();
  const size_t precondition_bytes = request.precondition ? 48 + 48 * request.precondition->own.size() : 0;
  const size_t merge_bytes = request.merge_last ? 8 + (kMaxNameBytes + 3) * request.merge_last->size() : 0;
  return request.path.size() + request.source.size() + request.fenced_writer.size() + precondition_bytes +
         merge_bytes + 16 * owners + (request.kept ? 48 : 0) + (request.extension ? 80 : 0) +
         (request.fingerprint ? 48 : 0) + 224;
}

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
