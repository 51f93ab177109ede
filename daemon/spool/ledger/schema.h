#pragma once

// The tables, and how each record maps to its row. Private to the ledger.

#include <array>
#include <tuple>

#include "spool/ledger/records.h"

namespace penstock::spool::schema {

// The numbers in the partial indexes are those of FileState.
constexpr const char* kFormat1 = R"sql(
CREATE TABLE meta(id INTEGER PRIMARY KEY, spool_id, destination, epoch, boot_id, running, paused,
                  missing_since_ns, changes, changed_ns);

CREATE TABLE nodes(id INTEGER PRIMARY KEY, mode, uid, gid, atime_ns, mtime_ns, ctime_ns, links, size_bytes,
                   target, draft, sealed, receipt, state);
CREATE INDEX nodes_troubled ON nodes(state) WHERE state >= 4;
CREATE INDEX nodes_removed ON nodes(links) WHERE links = 0;

CREATE TABLE tally(uid, state, files, bytes, PRIMARY KEY(uid, state)) WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON nodes WHEN new.state >= 0 BEGIN
  INSERT INTO tally VALUES(new.uid, new.state, 1, new.size_bytes)
    ON CONFLICT(uid, state) DO UPDATE SET files = files + 1, bytes = bytes + new.size_bytes;
END;
CREATE TRIGGER tally_update AFTER UPDATE ON nodes
  WHEN old.state <> new.state OR old.uid <> new.uid OR old.size_bytes <> new.size_bytes BEGIN
  UPDATE tally SET files = files - 1, bytes = bytes - old.size_bytes WHERE uid = old.uid AND state = old.state;
  INSERT INTO tally SELECT new.uid, new.state, 1, new.size_bytes WHERE new.state >= 0
    ON CONFLICT(uid, state) DO UPDATE SET files = files + 1, bytes = bytes + new.size_bytes;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON nodes BEGIN
  UPDATE tally SET files = files - 1, bytes = bytes - old.size_bytes WHERE uid = old.uid AND state = old.state;
END;

CREATE TABLE names(id INTEGER PRIMARY KEY, parent, text, node, announced, replaces_remote, needs_content,
                   needs_attributes, made_like_temporary, due, since, changed_ns);
CREATE UNIQUE INDEX names_by_text ON names(parent, text);
CREATE INDEX names_by_age ON names(parent);
CREATE INDEX names_by_node ON names(node);
CREATE INDEX names_due ON names(due) WHERE due > 0;

CREATE TABLE versions(id INTEGER PRIMARY KEY, node, status, blob, blob_bytes, size_bytes, digest, mtime_ns,
                      synced, delivered_ns, cause, blocks);
CREATE INDEX versions_by_node ON versions(node);
CREATE INDEX versions_local ON versions(blob, blob_bytes, status, delivered_ns) WHERE blob > 0;

CREATE TABLE steps(id INTEGER PRIMARY KEY, kind, path, source, target, mode, uid, gid, atime_ns, mtime_ns,
                   user_uid, user_gid, node, name, version, first, replaces, errand, since, changed_ns,
                   gate, due, lane, out, maybe_done, refusals, refused_at, error_code, error_message);
CREATE INDEX steps_by_path ON steps(path);
CREATE INDEX steps_by_source ON steps(source) WHERE source > x'';
CREATE INDEX steps_by_node ON steps(node);
CREATE INDEX steps_gated ON steps(gate) WHERE gate > 0;
CREATE INDEX steps_due ON steps(due) WHERE due > 0;
CREATE INDEX steps_blocked ON steps(refused_at) WHERE refused_at > 0;
CREATE INDEX steps_ready ON steps(lane) WHERE gate = 0 AND due = 0 AND out = 0;
)sql";

// An optional number that has no value is stored as -1.
constexpr const char* kFormat2 = R"sql(
ALTER TABLE meta ADD writer_id DEFAULT x'';
ALTER TABLE meta ADD receiver_id DEFAULT x'';
ALTER TABLE meta ADD receiver_address DEFAULT x'';
ALTER TABLE meta ADD home DEFAULT x'';
ALTER TABLE meta ADD gap_until_ns DEFAULT 0;
ALTER TABLE meta ADD rescued_files DEFAULT 0;
UPDATE meta SET writer_id = spool_id;

ALTER TABLE nodes ADD unmasked_permissions DEFAULT -1;
ALTER TABLE nodes ADD group_chosen DEFAULT 0;
ALTER TABLE nodes ADD former_owners DEFAULT x'';

ALTER TABLE versions ADD reach_bytes DEFAULT -1;
ALTER TABLE versions ADD consulted DEFAULT 0;

-- Format 1 kept no residue, so its steps go out as they would have then, with no precondition.
ALTER TABLE steps ADD reach_bytes DEFAULT -1;
ALTER TABLE steps ADD decided_ns DEFAULT 9223372036854775807;
ALTER TABLE steps ADD directory_owners DEFAULT x'';

CREATE TABLE attempts(id INTEGER PRIMARY KEY, writer_id, path, source, temporary, user_uid, user_gid);
INSERT INTO attempts
  SELECT steps.id, spool_id, path, source, iif(kind = 0, version, steps.id), user_uid, user_gid
  FROM steps, meta WHERE maybe_done AND NOT out;

CREATE TABLE residue(id INTEGER PRIMARY KEY, path, size_bytes, mtime_ns, digest, as_of);
CREATE UNIQUE INDEX residue_by_path ON residue(path, digest);
)sql";

/// Each leads from the format before it to the next, and a new ledger takes them all. Add one whenever a
/// stored meaning changes, and never edit one that has been released.
constexpr std::array kMigrations = {kFormat1, kFormat2};

/// PRAGMA user_version.
constexpr auto kVersion = static_cast<int64_t>(kMigrations.size());

/// kColumns and fields() list the same things in the same order, without the id.
template <class Record>
struct Table;

template <>
struct Table<Meta> {
  static constexpr const char* kName = "meta";
  static constexpr const char* kColumns =
      "spool_id, destination, epoch, boot_id, running, paused, missing_since_ns, changes, changed_ns, "
      "writer_id, receiver_id, receiver_address, home, gap_until_ns, rescued_files";
  static auto fields(auto& r) {
    return std::tie(r.spool_id, r.destination, r.epoch, r.boot_id, r.running, r.paused, r.missing_since_ns,
                    r.changes, r.changed_ns, r.writer_id, r.receiver_id, r.receiver_address, r.home,
                    r.gap_until_ns, r.rescued_files);
  }
};

auto attribute_fields(auto& a) { return std::tie(a.mode, a.uid, a.gid, a.atime_ns, a.mtime_ns); }

template <>
struct Table<Node> {
  static constexpr const char* kName = "nodes";
  static constexpr const char* kColumns =
      "mode, uid, gid, atime_ns, mtime_ns, ctime_ns, links, size_bytes, target, draft, sealed, receipt, "
      "state, unmasked_permissions, group_chosen, former_owners";
  static auto fields(auto& r) {
    return std::tuple_cat(attribute_fields(r.attributes),
                          std::tie(r.ctime_ns, r.links, r.size_bytes, r.target, r.draft, r.sealed, r.receipt,
                                   r.state, r.unmasked_permissions, r.group_chosen, r.former_owners));
  }
};

template <>
struct Table<Name> {
  static constexpr const char* kName = "names";
  static constexpr const char* kColumns =
      "parent, text, node, announced, replaces_remote, needs_content, needs_attributes, made_like_temporary, "
      "due, "
      "since, changed_ns";
  static auto fields(auto& r) {
    return std::tie(r.parent, r.text, r.node, r.announced, r.replaces_remote, r.needs_content,
                    r.needs_attributes, r.made_like_temporary, r.due, r.since, r.changed_ns);
  }
};

template <>
struct Table<Version> {
  static constexpr const char* kName = "versions";
  static constexpr const char* kColumns =
      "node, status, blob, blob_bytes, size_bytes, digest, mtime_ns, synced, delivered_ns, cause, "
      "reach_bytes, consulted";
  static auto fields(auto& r) {
    return std::tie(r.node, r.status, r.blob, r.blob_bytes, r.size_bytes, r.digest, r.mtime_ns, r.synced,
                    r.delivered_ns, r.cause, r.reach.up_to_bytes, r.reach.consulted);
  }
};

template <>
struct Table<Step> {
  static constexpr const char* kName = "steps";
  static constexpr const char* kColumns =
      "kind, path, source, target, mode, uid, gid, atime_ns, mtime_ns, user_uid, user_gid, node, name, "
      "version, first, replaces, errand, since, changed_ns, gate, due, lane, out, maybe_done, refusals, "
      "refused_at, error_code, error_message, reach_bytes, decided_ns, directory_owners";
  static auto fields(auto& r) {
    return std::tuple_cat(
        std::tie(r.kind, r.path, r.source, r.target), attribute_fields(r.attributes),
        std::tie(r.user.uid, r.user.gid, r.node, r.name, r.version, r.first, r.replaces, r.errand, r.since,
                 r.changed_ns, r.gate, r.due, r.lane, r.out, r.maybe_done, r.refusals, r.refused_at,
                 r.error.code, r.error.message, r.reach_bytes, r.decided_ns, r.directory_owners));
  }
};

template <>
struct Table<Attempt> {
  static constexpr const char* kName = "attempts";
  static constexpr const char* kColumns = "writer_id, path, source, temporary, user_uid, user_gid";
  static auto fields(auto& r) {
    return std::tie(r.writer_id, r.path, r.source, r.temporary, r.user.uid, r.user.gid);
  }
};

}  // namespace penstock::spool::schema
