#pragma once

// The tables, as the migrations that lead to them. Private to the ledger.

#include <array>
#include <cstdint>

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

CREATE TABLE names(id INTEGER PRIMARY KEY, parent, text, node, announced, shadows, needs_content,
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

// Three flags and a time of each name become a NameState; the row of a delivered name stays as it is. The
// counts are kept by Transaction.
constexpr const char* kFormat3 = R"sql(
DROP TRIGGER tally_insert;
DROP TRIGGER tally_update;
DROP TRIGGER tally_delete;
ALTER TABLE tally RENAME TO file_counts;

CREATE INDEX directories_given_away ON nodes(id) WHERE former_owners > x'' AND mode >> 12 = 4;

DROP INDEX names_due;
UPDATE names SET
    announced = iif(announced, iif(needs_content, 2, 1), 0),
    needs_content = CASE WHEN due <= 2 THEN due WHEN due = 9223372036854775807 THEN 4 ELSE 3 END,
    due = iif(due > 2 AND due < 9223372036854775807, due, 0)
  WHERE needs_content OR due > 0;
ALTER TABLE names RENAME announced TO content;
ALTER TABLE names RENAME needs_content TO turn;
ALTER TABLE names RENAME needs_attributes TO owes_attributes;
ALTER TABLE names RENAME shadows TO replaces_remote;
ALTER TABLE names RENAME since TO change_id;
ALTER TABLE names ADD is_hard_link DEFAULT 0;
UPDATE names SET is_hard_link = 1 WHERE node IN (SELECT id FROM nodes WHERE links > 1);
CREATE INDEX names_waiting ON names(turn, due, change_id) WHERE turn > 0;
CREATE INDEX names_owing ON names(node, content, owes_attributes, turn)
  WHERE is_hard_link AND (content <> 1 OR owes_attributes OR turn > 0);

DROP INDEX versions_by_node;
ALTER TABLE versions ADD pack DEFAULT 0;
ALTER TABLE versions ADD pack_index DEFAULT 0;
ALTER TABLE versions ADD pack_offset DEFAULT 0;

DROP INDEX steps_gated;
DROP INDEX steps_blocked;
ALTER TABLE steps RENAME gate TO waits_for;
ALTER TABLE steps RENAME out TO in_flight;
ALTER TABLE steps RENAME errand TO has_caller;
ALTER TABLE steps RENAME since TO change_id;
ALTER TABLE steps ADD size_bytes DEFAULT 0;
UPDATE steps SET size_bytes = coalesce((SELECT size_bytes FROM versions WHERE id = steps.version), 0)
  WHERE kind = 0;
CREATE INDEX steps_by_kind ON steps(node, kind, version);
CREATE INDEX steps_waiting ON steps(waits_for) WHERE waits_for > 0;
CREATE INDEX steps_blocked ON steps(path) WHERE refused_at > 0;

CREATE TABLE vacancies(step INTEGER PRIMARY KEY);
CREATE TABLE step_counts(uid, user_uid, steps, PRIMARY KEY(uid, user_uid)) WITHOUT ROWID;
INSERT INTO step_counts SELECT uid, user_uid, count(*) FROM steps GROUP BY uid, user_uid;
)sql";

// Barriers. What is queued already gets a gate, which opens at once where it is no marker or link. No index
// has an IN list, for which SQLite would build a table at each write.
constexpr const char* kFormat4 = R"sql(
ALTER TABLE meta ADD capabilities DEFAULT 0;
ALTER TABLE meta ADD allow_delete DEFAULT 0;

ALTER TABLE nodes ADD missing_since DEFAULT 0;
UPDATE nodes SET missing_since = id WHERE state >= 4 AND (state = 6 OR (state = 5 AND draft > 0));
CREATE INDEX nodes_missing ON nodes(missing_since) WHERE missing_since > 0;

ALTER TABLE names ADD hidden_as DEFAULT x'';
ALTER TABLE names ADD ticket DEFAULT 0;

ALTER TABLE steps ADD is_also_roots DEFAULT 0;
ALTER TABLE steps ADD gate DEFAULT 0;
ALTER TABLE steps ADD ticket DEFAULT 0;
ALTER TABLE steps ADD fate DEFAULT 0;
UPDATE steps SET gate = iif(kind = 5, 3, 1), ticket = id
  WHERE kind IN (0, 2, 3, 4, 5) AND NOT has_caller AND NOT in_flight;
DROP INDEX steps_ready;
CREATE INDEX steps_ready ON steps(lane)
  WHERE waits_for = 0 AND due = 0 AND in_flight = 0 AND gate = 0 AND fate <> 1;
CREATE INDEX steps_to_examine ON steps(gate) WHERE gate = 1 AND waits_for = 0 AND due = 0 AND fate <> 1;
CREATE INDEX steps_gated ON steps(gate, waits_for) WHERE gate > 0;
CREATE INDEX steps_removing ON steps(user_uid) WHERE gate >= 3;
CREATE INDEX steps_revealing ON steps(name) WHERE kind = 11;
CREATE INDEX steps_unwanted ON steps(fate, user_uid) WHERE fate > 0;
CREATE INDEX steps_by_change ON steps(change_id) WHERE (kind < 5 OR kind = 6 OR kind = 11);

CREATE INDEX residue_of_links ON residue(digest, path) WHERE mtime_ns = 0;

CREATE TABLE cancellations(id INTEGER PRIMARY KEY, path, change_id, uid, is_also_roots, step);
CREATE INDEX cancellations_by_path ON cancellations(path);
CREATE INDEX cancellations_by_step ON cancellations(step) WHERE step > 0;
)sql";

// Blocks that are not in the spool. See AwayRows.
constexpr const char* kFormat5 = R"sql(
ALTER TABLE versions ADD is_partial DEFAULT 0;
ALTER TABLE versions ADD joint_at DEFAULT 0;

CREATE TABLE away(version, page, holder, blocks, PRIMARY KEY(version, page, holder));
CREATE INDEX away_by_holder ON away(holder, version) WHERE holder > 0;

CREATE TABLE kept_files(id INTEGER PRIMARY KEY, writer_id, node, version, user_uid, user_gid);
CREATE INDEX kept_files_by_node ON kept_files(node);
)sql";

// Several receivers.
constexpr const char* kFormat6 = R"sql(
ALTER TABLE meta ADD known_storage DEFAULT x'';
)sql";

// The view of the destination.
constexpr const char* kFormat7 = R"sql(
ALTER TABLE nodes ADD subdirectories DEFAULT 0;
ALTER TABLE nodes ADD other_subdirectories DEFAULT 0;
ALTER TABLE nodes ADD is_foreign DEFAULT 0;
ALTER TABLE nodes ADD identity DEFAULT 0;
ALTER TABLE nodes ADD seen_mtime_ns DEFAULT 0;
ALTER TABLE nodes ADD seen_ctime_ns DEFAULT 0;
ALTER TABLE nodes ADD has_displaced_receipt DEFAULT 0;
UPDATE nodes SET subdirectories =
  (SELECT count(*) FROM names JOIN nodes AS child ON child.id = names.node
   WHERE names.parent = nodes.id AND child.mode >> 12 = 4)
  WHERE mode >> 12 = 4;
ALTER TABLE names ADD standing DEFAULT 0;
)sql";

// Checksums for catalogues.
constexpr const char* kFormat8 = R"sql(
ALTER TABLE versions ADD sums DEFAULT x'';
)sql";

/// Each leads from the format before it to the next, and a new ledger takes them all. Add one whenever a
/// stored meaning changes, and never edit one that has been released.
constexpr std::array kMigrations = {kFormat1, kFormat2, kFormat3, kFormat4,
                                    kFormat5, kFormat6, kFormat7, kFormat8};

/// PRAGMA user_version.
constexpr auto kVersion = static_cast<int64_t>(kMigrations.size());

}  // namespace penstock::spool::schema
