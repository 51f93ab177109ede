#pragma once

// How each record maps to its row. Private to the ledger.

#include <tuple>

#include "spool/ledger/records.h"

namespace penstock::spool {

/// kColumns and fields() list the same things in the same order, without the id.
template <class Record>
struct Columns;

template <>
struct Columns<Meta> {
  static constexpr const char* kName = "meta";
  static constexpr const char* kColumns =
      "spool_id, destination, epoch, boot_id, running, paused, missing_since_ns, changes, changed_ns, "
      "writer_id, receiver_id, receiver_address, home, gap_until_ns, rescued_files, capabilities, "
      "allow_delete, known_storage";
  static auto fields(auto& r) {
    return std::tie(r.spool_id, r.destination, r.epoch, r.boot_id, r.running, r.paused, r.missing_since_ns,
                    r.changes, r.changed_ns, r.writer_id, r.receiver_id, r.receiver_address, r.home,
                    r.gap_until_ns, r.rescued_files, r.capabilities.bits, r.allow_delete, r.known_storage);
  }
};

auto attribute_fields(auto& a) { return std::tie(a.mode, a.uid, a.gid, a.atime_ns, a.mtime_ns); }

template <>
struct Columns<Node> {
  static constexpr const char* kName = "nodes";
  static constexpr const char* kColumns =
      "mode, uid, gid, atime_ns, mtime_ns, ctime_ns, links, size_bytes, target, draft, sealed, receipt, "
      "state, unmasked_permissions, group_chosen, former_owners, missing_since, subdirectories, "
      "other_subdirectories, is_foreign, identity, seen_mtime_ns, seen_ctime_ns, has_displaced_receipt";
  static auto fields(auto& r) {
    return std::tuple_cat(attribute_fields(r.attributes),
                          std::tie(r.ctime_ns, r.links, r.size_bytes, r.target, r.draft, r.sealed, r.receipt,
                                   r.state, r.unmasked_permissions, r.group_chosen, r.former_owners,
                                   r.missing_since, r.subdirectories, r.other_subdirectories, r.is_foreign,
                                   r.identity, r.seen_mtime_ns, r.seen_ctime_ns, r.has_displaced_receipt));
  }
};

template <>
struct Columns<Name> {
  static constexpr const char* kName = "names";
  static constexpr const char* kColumns =
      "parent, text, node, is_hard_link, replaces_remote, hidden_as, standing, content, owes_attributes, "
      "made_like_temporary, turn, due, change_id, changed_ns, ticket";
  static auto fields(auto& r) {
    return std::tuple_cat(
        std::tie(r.parent, r.text, r.node, r.is_hard_link, r.replaces_remote, r.hidden_as, r.standing),
        NameState::fields(r.state));
  }
};

template <>
struct Columns<Version> {
  static constexpr const char* kName = "versions";
  static constexpr const char* kColumns =
      "node, status, blob, blob_bytes, size_bytes, digest, mtime_ns, synced, delivered_ns, cause, "
      "reach_bytes, consulted, pack, pack_index, pack_offset, is_partial, joint_at, sums";
  static auto fields(auto& r) {
    return std::tie(r.node, r.status, r.blob, r.blob_bytes, r.size_bytes, r.digest, r.mtime_ns, r.synced,
                    r.delivered_ns, r.cause, r.reach.up_to_bytes, r.reach.consulted, r.slot.pack,
                    r.slot.index, r.slot.offset, r.is_partial, r.joint_at, r.encoded_sums);
  }
};

template <>
struct Columns<Step> {
  static constexpr const char* kName = "steps";
  static constexpr const char* kColumns =
      "kind, path, source, target, mode, uid, gid, atime_ns, mtime_ns, user_uid, user_gid, node, name, "
      "version, size_bytes, first, replaces, has_caller, change_id, changed_ns, waits_for, due, lane, "
      "in_flight, maybe_done, refusals, refused_at, error_code, error_message, reach_bytes, decided_ns, "
      "directory_owners, is_also_roots, gate, ticket, fate";
  static auto fields(auto& r) {
    return std::tuple_cat(
        std::tie(r.kind, r.path, r.source, r.target), attribute_fields(r.attributes),
        std::tie(r.user.uid, r.user.gid, r.node, r.name, r.version, r.size_bytes, r.first, r.replaces,
                 r.has_caller, r.change_id, r.changed_ns, r.waits_for, r.due, r.lane, r.in_flight,
                 r.maybe_done, r.refusals, r.refused_at, r.error.code, r.error.message, r.reach_bytes,
                 r.decided_ns, r.directory_owners, r.is_also_roots, r.gate, r.ticket, r.fate));
  }
};

template <>
struct Columns<KeptFile> {
  static constexpr const char* kName = "kept_files";
  static constexpr const char* kColumns = "writer_id, node, version, user_uid, user_gid";
  static auto fields(auto& r) { return std::tie(r.writer_id, r.node, r.version, r.user.uid, r.user.gid); }
};

template <>
struct Columns<Attempt> {
  static constexpr const char* kName = "attempts";
  static constexpr const char* kColumns = "writer_id, path, source, temporary, user_uid, user_gid";
  static auto fields(auto& r) {
    return std::tie(r.writer_id, r.path, r.source, r.temporary, r.user.uid, r.user.gid);
  }
};

}  // namespace penstock::spool
