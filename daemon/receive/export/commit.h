#pragma once

// From received bytes to a durable file. These calls block. The files of one call belong to one user, and
// share their directory walks and syncs.

#include <optional>
#include <span>

#include "base/digest.h"
#include "base/fd.h"
#include "base/result.h"
#include "receive/export/export_binding.h"
#include "receive/export/temporary.h"
#include "wire/messages.h"

namespace penstock::receive {

/// A file on its way to being published.
struct PendingCommit {
  wire::Request request;  ///< With its digest.
  std::optional<Temporary> temporary;
  Result<> result;
  bool maybe_done = false;  ///< In spite of an error.
  bool mismatch = false;    ///< Why `result` is an error: the content does not have its digest.
};

/// Compares what was received with the size and the digest that the sender gave.
Result<> verify(PendingCommit& file, const Checksum& received);

/// Syncs the temporary `fd` and compares what the disk then holds, as verify() does. Returns what it found.
Result<Checksum> read_back(const ExportBinding& binding, PendingCommit& file, int fd);

/// Verifies files whose content is in `payload` and writes them to temporaries. Waits for no sync.
void write_temporaries(const ExportBinding& binding, std::span<PendingCommit> files, Bytes payload);

/// Publishes what write_temporaries() has written, after reading them back if the export asks for that. See
/// commit_verified().
void commit(const ExportBinding& binding, std::span<PendingCommit> files);

/// Publishes the files that are verified and have not failed. Afterwards each is durable under its name, or
/// has an error and the destination is unchanged or holds the whole file. No temporary is left.
void commit_verified(const ExportBinding& binding, std::span<PendingCommit> files);

}  // namespace penstock::receive
