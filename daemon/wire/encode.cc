// Commands to Protocol Buffers.

#include <variant>

#include "base/path.h"
#include "daemon/wire/peer.pb.h"
#include "wire/messages.h"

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
  for (const Likeness likeness : from.likenesses)
    to.mutable_likenesses()->push_back(static_cast<char>(likeness));
}

void put(const Stamp& from, pb::Stamp& to) {
  to.set_path(from.path);
  to.set_mode(from.mode);
  to.set_size_bytes(from.size_bytes);
  to.set_mtime_ns(from.mtime_ns);
  if (!from.target.empty()) to.set_target(from.target);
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
    *to.mutable_merge()->mutable_last() = {from.merge_last->begin(), from.merge_last->end()};
  if (from.kept) put(*from.kept, *to.mutable_kept());
  to.set_length(from.length);
  to.set_rehearsal(from.rehearsal);
  if (from.fingerprint) put(*from.fingerprint, *to.mutable_fingerprint());
  to.set_cursor(from.cursor);
  to.set_wanted_sums(from.wanted_sums.bits);
  to.set_source_inode(from.source_inode);
  if (!from.sums.empty()) to.set_sums(from.sums.encode());
  for (const Stamp& stamp : from.stamps) put(stamp, *to.add_stamps());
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
    to.set_keeps_temporary(from.keeps_temporary);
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
    to.set_file_system(static_cast<uint32_t>(from.file_system));
  }
  void operator()(const Answer& from) const {
    pb::Answer& to = *command.mutable_answer();
    to.set_id(from.id);
    to.set_kind(static_cast<uint32_t>(from.kind));
    if (from.findings) put(*from.findings, *to.mutable_findings());
    if (from.digest) to.set_digest(std::string(from.digest->raw()));
    to.set_was_there(from.was_there);
    if (!from.sums.empty()) to.set_sums(from.sums.encode());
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
  size_t stamp_bytes = 0;
  for (const Stamp& stamp : request.stamps) stamp_bytes += stamp.bytes();
  return request.path.size() + request.source.size() + request.fenced_writer.size() + precondition_bytes +
         merge_bytes + 16 * owners + (request.kept ? 48 : 0) + (request.extension ? 80 : 0) +
         (request.fingerprint ? 48 : 0) + (request.sums.empty() ? 0 : 96) + stamp_bytes + 244;
}

}  // namespace penstock::wire
