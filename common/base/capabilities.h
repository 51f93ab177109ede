#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace penstock {

/// What a peer can do beyond release 1. These bits are on the wire: add to them, never renumber.
enum class Capability : uint64_t {
  preconditions = 1U << 0U,  ///< The receiver heeds a request's Precondition.
  fence = 1U << 1U,          ///< Ping and Pong come before every change, and there is the action `fence`.
  check = 1U << 2U,          ///< There is the action `check`.
  provenance = 1U << 3U,     ///< The receiver heeds a request's Provenance.
  stall_notices = 1U << 4U,  ///< The receiver tells of an export that does not answer.
  merge = 1U << 5U,          ///< A directory can be renamed into one that the export has kept.
  blocks = 1U << 6U,         ///< Batches, kept files, borrowing, extending in place, and fetches of a range.
  storage_check = 1U << 7U,  ///< Storage ids and witnesses.
  bench = 1U << 8U,          ///< The action `measure`, and rehearsals.
  browse = 1U << 9U,         ///< The actions `look`, `list`, `digests` and `map`, and fingerprints.
  sums = 1U << 10U,          ///< The receiver takes the sums that a request wants.
  compare = 1U << 11U,       ///< The action `compare`.
};

struct Capabilities {
  uint64_t bits = 0;

  /// Those of this release.
  static Capabilities own();

  bool has(Capability capability) const { return (bits & static_cast<uint64_t>(capability)) != 0; }
  /// What two peers may use. Bits of later releases drop out here.
  Capabilities shared_with(Capabilities other) const { return {bits & other.bits}; }
  /// For each of this release's that is not among these, what a user goes without and would not notice.
  std::vector<std::string> missing_protections() const;

  bool operator==(const Capabilities&) const = default;
};

}  // namespace penstock
